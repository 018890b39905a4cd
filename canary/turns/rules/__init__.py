"""Who is due for a turn, and which nodes are held for it."""
