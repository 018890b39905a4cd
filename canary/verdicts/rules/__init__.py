"""From a parsed log to a verdict, with no input or output."""
