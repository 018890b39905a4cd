"""Verdicts, baselines, pairing, findings, drift and gates: pure functions on plain values."""
