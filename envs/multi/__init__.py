"""Envs with several agents that are not Warp kernels: PettingZoo, VMAS and a tabular game."""
