"""Typed configs: declaring keys, loading and migrating them, and drawing their random values."""
