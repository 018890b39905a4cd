"""`canary doctor`: checks the cluster, the store and the pools for what a run needs."""
