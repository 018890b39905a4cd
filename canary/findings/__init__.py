"""Which port, node, leaf or rail is at fault, from many runs, and who has waived it."""
