"""What DCGM shows of the GPUs themselves."""
