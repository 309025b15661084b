"""Triton kernels for a GPU. Each does in one launch what plain torch does in many.

They come in pairs of files. `mlp.py` checks the tensors, allocates the results and launches, and
`mlp_kernels.py` has the kernels. Only the second kind imports Triton.

A kernel's grid is (block, run), so no program sees two runs.
"""
