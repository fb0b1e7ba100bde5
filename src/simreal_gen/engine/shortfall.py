"""Warn when parts are missing from scenes, or are too small in the image to learn."""

from collections import Counter
from dataclasses import dataclass, field

from simreal_gen.core.phrases import listing

SMALLEST_PX = 12  # the longer side of a box that a detector can still learn from
_MIN_PARTS = 200  # parts, to warn before the run ends
_USUAL_ESCAPES = 0.02  # of the parts


@dataclass
class PartCounts:
    """Counts of the parts in some scenes: requested, missing, seen and too small."""

    asked: int = 0
    left_out: int = 0  # for lack of room
    escaped: int = 0  # taken out while settling
    seen: Counter[str] = field(default_factory=Counter)  # in views, by class
    tiny: Counter[str] = field(default_factory=Counter)


class Shortfall:
    """Sums a run's part counts, and gives each warning once."""

    def __init__(self) -> None:
        self._total, self._warned = PartCounts(), set[str]()

    def add(self, counts: PartCounts) -> list[str]:
        """Add a job's counts. Return any new warnings, once enough parts have been counted."""
        total = self._total
        total.asked += counts.asked
        total.left_out += counts.left_out
        total.escaped += counts.escaped
        total.seen.update(counts.seen)
        total.tiny.update(counts.tiny)
        return self.warnings(_MIN_PARTS)

    def warnings(self, min_parts: int = 1) -> list[str]:
        """Return the warnings not given yet that rest on at least `min_parts` parts."""
        total, found = self._total, list[str]()
        missing = total.left_out + total.escaped
        is_short = total.left_out or total.escaped > max(_USUAL_ESCAPES * total.asked, 1)
        if is_short and total.asked >= min_parts and "" not in self._warned:
            self._warned.add("")
            causes = {"found no room": total.left_out, "fell out or kept moving": total.escaped}
            found.append(
                f"only {total.asked - missing:,} of {total.asked:,} parts were placed: "
                f"{' and '.join(f'{n:,} {cause}' for cause, n in causes.items() if n)}. Ask for "
                "fewer with layout.count, or make room with layout.bin_size_m, layout.bin, "
                "layout.layers or fixtures."
            )
        tiny = [
            name
            for name, count in total.tiny.items()
            if min_parts <= total.seen[name] < 2 * count and name not in self._warned
        ]
        if tiny:
            self._warned.update(tiny)
            found.append(
                f"most parts of {listing(sorted(tiny), 5)} are under {SMALLEST_PX} pixels "
                "long, too small to learn. Raise camera.width, or go nearer with "
                "camera.close_up, camera.part_span, camera.distance_m or camera.mount.position_m."
            )
        return found
