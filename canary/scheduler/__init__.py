"""Triggers, the queue's dispatch, and acting on nodes."""
