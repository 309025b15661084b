"""The CPU's kernels, and the interpreter that runs a recording."""
