"""One file for each algorithm. Start with ppo.py."""
