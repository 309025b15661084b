"""Newer variants of PPO. Each is written as a user would write it, with public names only."""
