"""The randomizers that draw a scene. Start at `compose`, which calls them in turn."""
