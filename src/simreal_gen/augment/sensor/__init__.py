"""The sensor model: optics, noise, image processing and depth. Start at `model`."""
