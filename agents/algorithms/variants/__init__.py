"""Newer variants of PPO, written as a user would write them."""
