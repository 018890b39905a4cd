"""Which Jobs to start next. Nothing here does input or output."""
