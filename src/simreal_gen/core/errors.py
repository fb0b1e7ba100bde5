"""Errors that a user can act on."""


class SimrealError(Exception):
    """An error in the input or set-up. Its message names the file or key, the cause and the fix."""


class SceneError(SimrealError):
    """A scene cannot be built from its random draw, though a new draw may succeed."""
