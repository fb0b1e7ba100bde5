"""Config sections, distributions, random streams, errors and compiled-kernel tools."""
