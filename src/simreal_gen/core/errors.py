"""Errors that a user can act on."""


class SimrealError(Exception):
    """Bad input or set-up. The message names the file or key, the cause and the fix."""


class SceneError(SimrealError):
    """This draw of a scene can never be built, though another draw may."""
