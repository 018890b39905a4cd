"""Simulated GPUs and NICs, for the demo and the tests. Every log that they print says so."""
