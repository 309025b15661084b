"""Cutting runs into shards, and training those on cores, GPUs and clusters."""
