"""Probes as Kubernetes Jobs."""
