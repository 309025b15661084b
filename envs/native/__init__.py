"""Simulators written as Warp kernels: one source for CPU and CUDA."""
