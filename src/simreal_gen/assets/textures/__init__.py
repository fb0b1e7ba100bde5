"""Textures and HDRIs, both the user's and the built-in ones. `library` is the entry point."""
