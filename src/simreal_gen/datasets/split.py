"""The one rule that holds data out of training."""

from typing import Any

HOLDOUT_EVERY = 20


def is_validation(scene_id: Any, every: int = HOLDOUT_EVERY) -> Any:
    """Whether a scene (or each of an array of scenes) is held out: 1, 1 + `every`, and so on.

    Views of one scene are near copies, so they stay on one side. The rule ignores the size of
    the set, so no scene changes sides when a set grows, and two scenes are enough to have both
    sides. With `every=0` nothing is held out.
    """
    return (scene_id % max(every, 1) == 1) & (every > 0)
