"""`canary doctor`: what a run needs, checked before a night is lost for want of it."""
