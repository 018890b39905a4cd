"""Serves the queue of requests: launches Jobs and records their runs."""
