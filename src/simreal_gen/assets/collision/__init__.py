"""Convex collision shapes for parts and bins."""
