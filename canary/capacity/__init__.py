"""The capacity review: each pool's headroom, allocation and GPU use."""
