"""Whether one run passes."""
