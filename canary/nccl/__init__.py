"""Reads the output of nccl-tests: its tables, its INFO lines and its errors."""
