"""Getting a probe onto a node between two tenants, on a fleet that is always full."""
