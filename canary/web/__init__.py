"""The report's pages and the scheduler's HTTP routes."""
