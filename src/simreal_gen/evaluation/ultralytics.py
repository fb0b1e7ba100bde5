"""Ultralytics' `predictions.json`, which knows classes by their place in a list."""

from collections.abc import Collection, Mapping


def class_readings(
    used: Collection[int], classes: Mapping[int, str], are_places: bool, is_certain: bool
) -> dict[str, dict[int, int]]:
    """The ways to tell which of `classes` each `category_id` is, the likeliest first.

    Early versions count from 0, and later ones from 1; on COCO itself they write its ids.
    Unless the file `is_certain` to be Ultralytics', ids come first.
    """
    places = {
        obj_id if are_places else place: obj_id for place, obj_id in enumerate(sorted(classes))
    }
    by_id = {"be the set's ids": {obj_id: obj_id for obj_id in classes}}
    counted = {
        f"count from {first}": {first + place: obj_id for place, obj_id in places.items()}
        for first in ((0,) if 0 in used else (1, 0))
    }
    readings = counted | by_id if is_certain else by_id | counted
    distinct = {tuple(ids.items()): name for name, ids in reversed(readings.items())}
    possible = {
        name: ids
        for name, ids in readings.items()
        if name in distinct.values() and ids.keys() >= set(used)
    }
    return possible or dict([next(iter(readings.items()))])
