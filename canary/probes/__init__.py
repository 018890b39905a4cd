"""What each kind of probe is, and the Job that runs it."""
