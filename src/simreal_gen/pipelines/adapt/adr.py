"""`method=adr`: move each edge of each range as far out as the model can handle."""

import math
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from simreal_gen.core.config.distributions import Constant
from simreal_gen.core.config.draw import Draw
from simreal_gen.core.errors import SimrealError
from simreal_gen.core.phrases import counted
from simreal_gen.datasets.real.items import ImageLabels
from simreal_gen.datasets.shards.reader import Sample
from simreal_gen.pipelines.adapt.config import AdrKeys
from simreal_gen.pipelines.adapt.edges import (
    Cost,
    Probe,
    ProbedRound,
    edge_costs,
    edge_step,
    expected_quality,
    part_quality,
    probe_crop,
    sample_labels,
)
from simreal_gen.pipelines.adapt.method import Detect, History, Method, Round
from simreal_gen.pipelines.adapt.probing import AtEdges, edge_at
from simreal_gen.pipelines.adapt.ranges import HIGH, MIN_MOVE, Range, Ranges, parse_changes
from simreal_gen.training.settings import Training

# The chance that a view, or a scene, is drawn at a given edge. Scenes are fewer, so theirs is more.
_VIEW_CHANCE, _SCENE_CHANCE = 0.1, 0.15
_POOLED_ROUNDS = 4
_LEAST_SCORE = 0.02  # under it, the model finds too little to tell edges apart
_TRAVEL = 8  # in half widths: how far an edge that costs nothing could move over all rounds
# Multiplies the tolerance inside the starting range. The user expects to meet that range, so a hard
# edge of it, such as a full bin, is still worth learning.
_INSIDE_TOLERANCE = 2
_PER_VIEW_FACTORS = {"camera", "sensor", "augment"}
_SEVERAL_IN_A_VIEW = ("aim_offset", "principal_shift", "jitter_m", "jitter_deg", "dust_opacity")
_GEOMETRY = {"layout", "physics", "clutter", "camera"}


class Edge(NamedTuple):
    range: Range
    side: int
    value: float

    @property
    def name(self) -> str:
        return f"{self.range.key} {'high' if self.side == HIGH else 'low'}"

    @property
    def reach(self) -> float:
        return abs(self.range.normalize(self.value))


def _is_per_view(one: Range) -> bool:
    """Return whether each view draws the key once. Other keys are probed by scene."""
    return one.factor in _PER_VIEW_FACTORS and not one.key.endswith(_SEVERAL_IN_A_VIEW)


class Adr(Method):
    """Automatic domain randomization. Probes are training images, so they cost no rendering."""

    def __init__(
        self, ranges: Ranges, keys: AdrKeys, rounds: int, seed: int, settings: Training
    ) -> None:
        if not any(one.sides for one in ranges.values()):
            raise SimrealError("The config has no range that can move. Name keys in ranges=.")
        self._ranges, self._keys, self._seed, self._settings = ranges, keys, seed, settings
        self._step, self.probed_images = min(_TRAVEL / rounds, 1.0), keys.probes

    def _edges(self, one: Round) -> list[Edge]:
        ends = self._ranges.ends(one.changes)
        return [
            Edge(each, side, ends[key][side])
            for key, each in self._ranges.items()
            for side in each.sides
        ]

    def _probed_values(self, one: Round) -> Iterator[tuple[Range, tuple[float, ...]]]:
        ends = self._ranges.ends(one.changes)
        for key, each in self._ranges.items():
            yield each, tuple(ends[key][side] for side in each.sides)

    def _set_for_scene(self, one: Round, scene: int) -> dict[str, float]:
        draw = Draw(f"{self._seed}/{scene}/probes")
        drawn = {
            each.key: edge_at(draw.quantile(each.key), values, _SCENE_CHANCE)
            for each, values in self._probed_values(one)
            if not _is_per_view(each)
        }
        return {key: value for key, value in drawn.items() if value is not None}

    def scene_changes(self, one: Round, scene: int, place: int) -> dict[str, Any]:
        changes = parse_changes(one.changes)
        if place >= self._keys.probes:
            return changes
        for each, values in self._probed_values(one):
            if _is_per_view(each):
                inside = changes.get(each.key, each.stated)
                changes[each.key] = AtEdges(inside.nominal, inside, values, _VIEW_CHANCE)
        return changes | {k: Constant(v) for k, v in self._set_for_scene(one, scene).items()}

    def probe(self, history: History, detect: Detect, samples: Iterable[Sample]) -> None:
        one = history.rounds[-1]
        if len(history.rounds) == 1 and not history.start:  # The model is still untrained.
            return
        probes, edges = self._probes(one, detect, samples), self._edges(one)
        score = float(np.mean([probe.score for probe in probes])) if probes else 0.0
        one.measured = {"score": score, "images": len(probes)}
        if score < _LEAST_SCORE:
            return
        one.measured |= {"probes": probes, "reach": {edge.name: edge.reach for edge in edges}}
        pooled = [
            ProbedRound([Probe(*row) for row in each.measured["probes"]], each.measured["reach"])
            for each in history.rounds[-_POOLED_ROUNDS:]
            if "probes" in each.measured
        ]
        plain, adjusted = edge_costs(pooled, False), edge_costs(pooled, True)
        costs = {
            e.name: (plain if e.range.factor in _GEOMETRY else adjusted)[e.name] for e in edges
        }
        one.measured["costs"] = {name: cost._asdict() for name, cost in costs.items()}
        for old in history.rounds[:-_POOLED_ROUNDS]:
            old.measured.pop("probes", None)

    def begin(self, history: History, detect: Detect) -> None:
        history.start = {"trained": True}

    def _probes(self, one: Round, detect: Detect, samples: Iterable[Sample]) -> list[Probe]:
        edges, probed = self._edges(one), list[tuple[int, list[str], ImageLabels]]()
        qualities, pyramid, crop_px = [], detect.pyramid, self._settings.crop_size
        assert crop_px
        for sample in samples:
            if len(labels := sample_labels(sample, self._settings.boxes)):
                quantile = Draw(f"{self._seed}/windows").quantile(sample.key)
                rgb, labels, scale = probe_crop(sample.rgb(), labels, quantile, pyramid, crop_px)
                qualities.append(part_quality(labels, detect.detect_at_scale(rgb, scale)))
                probed.append((sample.scene_id, self._drawn_edges(one, edges, sample), labels))
        if not probed:
            return []
        parts = [labels for _, _, labels in probed]
        expected = expected_quality(
            np.hstack(qualities),
            np.hstack([labels.obj_ids for labels in parts]),
            np.hstack([labels.boxes[:, 2:].prod(axis=1) ** 0.5 for labels in parts]),
            np.hstack([np.asarray(labels.visib_fract) for labels in parts]),
        )
        by_image = np.split(expected, np.cumsum(list(map(len, parts)))[:-1])
        probes = []
        for (scene, names, _), actual, predicted in zip(probed, qualities, by_image, strict=True):
            means = (round(float(values.mean()), 4) for values in (actual, predicted))
            probes.append(Probe(scene, names, len(actual), *means))
        return probes

    def _drawn_edges(self, one: Round, edges: Sequence[Edge], sample: Sample) -> list[str]:
        """Return the names of the range edges whose values a sample really has.

        A camera that was moved aside from its drawn value no longer counts as at that edge.
        """
        params, for_scene = sample.json("params"), self._set_for_scene(one, sample.scene_id)
        names = []
        for edge in edges:
            key, wanted = edge.range.key, edge.value
            value = for_scene.get(key)
            if _is_per_view(edge.range):
                value = params.get(edge.range.factor, {}).get(key.rpartition(".")[2])
                wanted = round(wanted) if edge.range.bounds.integer else wanted
            if value is not None and math.isclose(value, wanted, rel_tol=1e-4):
                names.append(edge.name)
        return names

    def plan(self, history: History) -> Round:
        if not history.rounds:
            return Round()
        last = history.rounds[-1]
        if not (costs := last.measured.get("costs")):
            return Round(changes=last.changes)
        ends = {key: list(pair) for key, pair in self._ranges.ends(last.changes).items()}
        moved = {"widened": 0, "narrowed": 0}
        # Dozens of edges that each cost little can together cost more than training gains.
        scores = [one.measured.get("score", 0.0) for one in history.rounds]
        copes = scores[-1] >= (1 - self._keys.tolerance) * max(scores)
        for edge in self._edges(last):
            value = self._moved(edge, Cost(**costs[edge.name]), copes)
            if value != edge.value:
                ends[edge.range.key][edge.side] = value
                moved["widened" if (value > edge.value) == edge.side else "narrowed"] += 1
        changes = self._ranges.changes({key: (low, high) for key, (low, high) in ends.items()})
        moves = [f"{verb} {counted(count, 'edge')}" for verb, count in moved.items() if count]
        return Round(changes=changes, moves=moves)

    def _moved(self, edge: Edge, cost: Cost, may_widen: bool) -> float:
        one, sign = edge.range, 1 if edge.side == HIGH else -1
        keys, start = self._keys, abs(one.normalize(one.start[edge.side]))
        push = edge_step(cost, keys.tolerance)
        inside_push = edge_step(cost, _INSIDE_TOLERANCE * keys.tolerance)
        # A range that runs from its nominal value one way only has all of its width on that side.
        usual = max(abs(one.normalize(one.ends_of(one.stated)[edge.side])), 1)
        least, most = start, max(keys.widest * usual, start)
        growth = one.growth(edge.side, edge.value)
        if growth < 0 or (growth == 0 and inside_push < 0):
            push, least, most = inside_push, keys.narrowest * start, start
        push = push if may_widen else min(push, 0.0)
        # The last stretch before a limit, such as a view along the ground, is the hardest.
        room = abs(one.normalize(one.limits[edge.side])) - edge.reach
        step = push * min(self._step, room / 2 if push > 0 else math.inf)
        reach = min(max(edge.reach + step, least), most)
        if abs(reach - edge.reach) < MIN_MOVE:
            return edge.value
        return one.start[edge.side] if reach == start else one.denormalize(sign * reach)

    def judge(self, history: History, detect: Detect, samples: Iterable[Sample]) -> str:
        measured = history.rounds[-1].measured
        if not measured:
            return ""
        text = f"It scored {measured['score']:.2f} on {counted(measured['images'], 'probe')}"
        return text + ("." if "costs" in measured else ", too little to judge the edges by.")
