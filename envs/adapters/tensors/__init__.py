"""Envs of a user or of VMAS that step on torch tensors."""
