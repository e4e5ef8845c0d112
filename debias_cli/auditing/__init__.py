"""Finding the shortcuts that a model relies on, and the groups that they give.

The package isn't called `audit`, because that is the name of the public function.
"""
