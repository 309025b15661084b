"""Studies: grids of algorithms, envs, settings and seeds, declared in a file."""
