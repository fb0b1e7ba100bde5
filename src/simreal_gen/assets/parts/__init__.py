"""Parts and fixtures: the names, class ids, units and symmetries of the user's meshes."""
