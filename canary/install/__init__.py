"""Drafting a configuration, printing the install, and checking it."""
