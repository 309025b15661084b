"""Read results: seedbed's own, and those of other tools."""
