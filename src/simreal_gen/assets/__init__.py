"""Users' meshes, textures and HDRIs, the built-in ones, and their cache."""
