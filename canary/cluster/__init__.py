"""The Kubernetes API: credentials, requests, and the inventory of nodes."""
