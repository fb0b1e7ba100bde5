"""Which split of a set to score when the user names only its root."""

import re


def split_rank(name: str) -> int:
    """0 for a test split, 1 for validation, 3 for training and 2 for anything else."""
    words = set(re.findall("[a-z]+", name.lower()))
    if words & {"test", "testing"}:
        return 0
    if words & {"val", "valid", "validation"}:
        return 1
    return 3 if words & {"train", "training"} else 2
