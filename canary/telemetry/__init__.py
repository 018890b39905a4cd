"""Readings from Prometheus, node-exporter and DCGM."""
