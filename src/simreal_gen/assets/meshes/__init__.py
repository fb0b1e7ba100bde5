"""Readers of mesh files. `load` is the entry point, and each format has its own module."""
