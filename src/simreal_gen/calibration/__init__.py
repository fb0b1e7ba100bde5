"""Fits of camera, sensor and scene ranges to real frames."""
