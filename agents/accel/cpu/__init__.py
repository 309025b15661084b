"""The CPU's kernels, and the interpreter that reruns a recording."""
