"""Whether a pass proves that a target is healthy now. Every green goes through it."""
