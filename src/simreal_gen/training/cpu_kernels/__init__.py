"""Kernels that make training on a CPU faster. The saved model is the plain network."""
