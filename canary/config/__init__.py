"""The configuration file: its keys, their defaults, and errors that name the key and line."""
