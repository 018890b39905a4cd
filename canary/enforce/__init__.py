"""Acting on nodes: taints, quarantine and return to service."""
