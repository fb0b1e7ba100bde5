"""The default back end: Embree ray packets driven from Numba."""
