"""`canary serve`: the scheduler and its HTTP routes."""
