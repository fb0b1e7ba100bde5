"""Optics, sensor, image processing and depth noise of a camera."""
