"""Readers of mesh files. Only a cache miss needs them, apart from `companions`."""
