"""Tools for writing Numba kernels: decorators with a disk cache, and SIMD types."""
