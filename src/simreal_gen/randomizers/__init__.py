"""The factors that draw a scene. `compose` calls them in turn, and is the place to start."""
