"""The offline demo: real digits with a planted shortcut, and a model that learns it."""
