"""Procedural parts, totes and clutter shapes, so that a run needs no files."""
