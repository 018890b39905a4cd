"""Slow changes and steps in bandwidth over many nights."""
