"""nccl-canary: finds the slow NIC in a GPU fleet, and gates capacity on proof."""
