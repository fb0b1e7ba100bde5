"""Procedural textures and room panoramas, so that a run needs no image files."""
