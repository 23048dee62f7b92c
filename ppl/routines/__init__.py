"""Model-independent inner loops, compiled once by Numba and called from kernels."""
