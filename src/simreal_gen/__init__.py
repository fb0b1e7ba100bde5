"""Labelled synthetic images from CAD files."""
