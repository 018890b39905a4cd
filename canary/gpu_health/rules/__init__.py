"""What a GPU's readings mean, with no input or output."""
