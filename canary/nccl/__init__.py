"""Logs in, tables out; and the command and environment of each probe."""
