"""The jobs that join the store to the analysis, shared by every way in."""
