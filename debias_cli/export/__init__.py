"""What is handed back: the model's folder and its card."""
