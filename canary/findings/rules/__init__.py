"""From runs to findings, with no input or output."""
