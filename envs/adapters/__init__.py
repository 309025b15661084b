"""Other libraries' envs behind seedbed's contract."""
