"""The whole job on a simulated cell."""
