"""Whether a cell may expand, and whether a node may return to service."""
