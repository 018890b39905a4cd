"""The gates' decisions, with no input or output."""
