"""Checkpoints, warm starts, and policies that act outside training."""
