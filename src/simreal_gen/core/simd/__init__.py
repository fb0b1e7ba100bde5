"""Explicit SIMD for Numba: values of 16 lanes, which LLVM maps to AVX-512, AVX2 or NEON.

`types` defines them and their operators, `memory` moves them, and `maths` builds on both.
Numba's own vectoriser gives up on gathers and on calls to Embree; these types cannot fall back
to scalar code. They exist only inside kernels.
"""
