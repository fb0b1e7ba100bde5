"""Fits the ranges of camera, sensor and scene keys to real frames."""
