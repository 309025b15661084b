"""One file for each multi-agent algorithm."""
