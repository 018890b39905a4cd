"""The plain values that every layer passes around."""
