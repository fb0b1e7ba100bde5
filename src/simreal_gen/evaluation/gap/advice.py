"""Turns the gap report's measurements into advice on which keys to change."""

import math
from collections.abc import Callable, Iterator, Mapping
from typing import Any

from simreal_gen.evaluation.gap.findings import Advice, Check, advise
from simreal_gen.evaluation.gap.performance import GOOD_AP, POOR_AP, SMALL_GAP

_Finding = tuple[str, Advice]  # what was measured, and the advice that follows from it

_UNCOVERED = 0.25  # share of real values beyond the synthetic range
_MIN_AP_COST = 0.03
_FAR = 3  # times the floor

# For each measure: its topic, and what to do if real values lie below or above the synthetic.
_RANGES = {
    "brightness": ("brightness", "Extend the exposure downwards.", "Extend the exposure upwards."),
    "contrast": ("contrast", "Allow flatter tone curves.", "Allow steeper tone curves."),
    "saturation": ("saturation", "Allow paler colours.", "Allow stronger colours."),
    "warmth": (
        "warmth",
        "Extend the white balance towards blue.",
        "Extend the white balance towards red.",
    ),
    "noise": ("noise", "Allow less noise.", "Allow more noise."),
    "blur": ("blur", "Allow less blur or more sharpening.", "Allow more blur or less sharpening."),
    "box_size": ("distance", "Let the camera move farther away.", "Let the camera come closer."),
    "box_aspect": ("viewpoint", *["Match the real viewpoints and resting poses."] * 2),
    "visibility": ("occlusion", "Pack the parts closer.", "Spread the parts out."),
    "parts": ("parts", "Include scenes with fewer parts.", "Include scenes with more parts."),
}
# A key gets no advice if another one does that moves its measure too: dark photos look flat.
_CAUSES = {
    "sensor.contrast": "sensor.exposure_error_ev",
    "sensor.saturation": "sensor.color",
    "sensor.warmth_error_ev": "sensor.color",
}
# For each failure type, and each kind of feature distance: its topic, its title, and what to do.
_FAILURES = {
    "missed": (
        "appearance",
        "Missed parts",
        "Vary materials and light more, and add environment maps like the real site.",
    ),
    "wrong_class": (
        "mix",
        "Wrong classes",
        "Show the classes together in mixed scenes, and keep the colours that tell them apart.",
    ),
    "loose_box": (
        "architecture",
        "Loose boxes",
        "Train for longer or with a larger detector, to tighten the boxes.",
    ),
    "duplicate": ("longer", "Duplicates", "Train for longer."),
    "background": (
        "background",
        "Detections on background",
        "Add the things and surfaces that the gallery shows as distractors and textures.",
    ),
}
_FEATURES = {
    "crops": (
        "appearance",
        "Object crops",
        "Compare the nearest crops, and bring the parts' materials and the light closer.",
    ),
    "images": (
        "background",
        "Whole images",
        "Add textures and distractors like the real surroundings.",
    ),
}


def gather_advice(
    checks: Mapping[str, Check],
    performance: Mapping[str, Any] | None,
    failures: Mapping[str, Any] | None,
    distribution: Mapping[str, Any],
    values_for: Callable[[str], dict[str, str]],
) -> list[dict[str, Any]]:
    """Return the advice, most urgent first. `values_for` gives what to set for an advised key.

    After a fault the other measurements mostly show that fault, so only the checks give advice.
    """
    findings = [
        (check.finding, check.advice)
        for status in ("fault", "warning")
        for check in checks.values()
        if check.status == status and check.advice
    ]
    if not any(check.status == "fault" for check in checks.values()):
        findings += _from_performance(performance) if performance else ()
        if failures and performance and _fails_for_realism(performance):
            findings += _from_failures(failures, _width(performance["real"]) / 2)
        ranges = list(_from_ranges(distribution))
        advised = {advice.keys[0] for _, advice in (*findings, *ranges)}
        findings += (each for each in ranges if _CAUSES.get(each[1].keys[0]) not in advised)
        findings += _from_features(distribution)
    # One item for each set of keys, but all items about the photos themselves.
    items: dict[object, dict[str, Any]] = {}
    for measured, advice in findings:
        values = advice.values or values_for(advice.keys[0])
        # Another key may take the place of the first, as a fixed camera has no distance.
        keys = tuple(dict.fromkeys([*(values or advice.keys[:1]), *advice.keys[1:]]))
        item = {"change": advice.text, "command": advice.command, "keys": keys, "values": values}
        subject = measured if advice.command == "gap" else advice.keys
        items.setdefault(subject, {"measured": measured} | item)
    return list(items.values())


def _fails_for_realism(performance: Mapping[str, Any]) -> bool:
    """Return whether the failures may come from the sim-to-real gap, not just a weak model."""
    gap = performance["gap"]
    return performance["verdict"] != "poor_on_both" and (gap is None or gap["significant"])


def _from_performance(performance: Mapping[str, Any]) -> Iterator[_Finding]:
    real, synthetic = performance["real"], performance["synthetic"]
    if performance["verdict"] in ("poor_on_both", "modest_on_both") and _is_weak(synthetic):
        measured = f"AP is only {100 * synthetic['ap']:.1f} on held-out synthetic images."
        yield measured, advise("architecture", "Train for more steps before changing the images.")
    if real and _width(real) > 0.1:
        measured = f"{real['images']} photos leave the real AP uncertain by over 10 points."
        yield measured, advise("photos", "Label more photos, from different scenes.")
    if real and synthetic and _width(synthetic) > 0.1:
        count = synthetic["images"]
        measured = f"{count} held-out images leave the synthetic AP uncertain by over 10 points."
        fix = "Generate more images, which also holds more out, or raise a low synthetic_images."
        yield measured, advise("more_images", fix)


def _is_weak(scores: Mapping[str, Any]) -> bool:
    _, high = scores["ap_interval"] or (0, 1)
    return bool(scores["ap"] < POOR_AP or high < GOOD_AP + SMALL_GAP)


def _width(scores: Mapping[str, Any]) -> float:
    low, high = scores["ap_interval"] or (0, 1)
    return high - low


def _from_failures(failures: Mapping[str, Any], ap_noise: float) -> Iterator[_Finding]:
    costs = {name: one["ap_cost"] for name, one in failures["types"].items()}
    for name in sorted(costs, key=lambda name: -costs[name])[:3]:
        if costs[name] >= max(_MIN_AP_COST, ap_noise):
            topic, title, fix = _FAILURES[name]
            yield f"{title} cost {100 * costs[name]:.1f} AP.", advise(topic, fix)
    groups = (
        ("by_occlusion", "occlusion", "Generate more heavily occluded parts."),
        ("by_size", "distance", "Generate more views from farther away."),
    )
    for table, topic, fix in groups:
        rows = [row for row in failures[table] if row["instances"] >= 20]
        if len(rows) > 1 and _is_found_less(rows[0], rows[-1]):
            recalls = (f"{row['recall']:.0%} ({row['name']})" for row in (rows[0], rows[-1]))
            yield "The share of parts found is {} against {}.".format(*recalls), advise(topic, fix)


def _is_found_less(hard: Mapping[str, Any], easy: Mapping[str, Any]) -> bool:
    error = math.sqrt(sum(r["recall"] * (1 - r["recall"]) / r["instances"] for r in (hard, easy)))
    return bool(easy["recall"] - hard["recall"] > max(0.25, 3 * error))


def _from_ranges(distribution: Mapping[str, Any]) -> Iterator[_Finding]:
    statistics = distribution["statistics"]
    for name in sorted(statistics, key=lambda n: -statistics[n]["below"] - statistics[n]["above"]):
        one, (topic, lower, higher) = statistics[name], _RANGES[name]
        uncovered, measured = uncovered_sides(one)
        sides = [fix for fix, holds in zip((lower, higher), uncovered, strict=True) if holds]
        # Detections miss parts, so they cannot count them.
        if sides and (name != "parts" or distribution["crops_from"] == "labels"):
            yield measured, advise(topic, " ".join(dict.fromkeys(sides)))


def uncovered_sides(one: Mapping[str, Any]) -> tuple[list[bool], str]:
    """Return whether a statistic calls for a lower range and for a higher one, and its figures."""
    shares, real, synthetic = (one["below"], one["above"]), one["real"], one["synthetic"]
    sides = [
        holds and share >= _UNCOVERED / 2 and sum(shares) >= _UNCOVERED
        for share, holds in zip(shares, one["significant"], strict=True)
    ]
    return sides, (
        f"{one['title']} ({one['unit']}): {sum(shares):.0%} of the real values "
        f"are outside the generated range. They are {real['low']:.3g} to {real['high']:.3g}, "
        f"against {synthetic['low']:.3g} to {synthetic['high']:.3g}."
    )


def _from_features(distribution: Mapping[str, Any]) -> Iterator[_Finding]:
    for kind, (topic, title, fix) in _FEATURES.items():
        one = distribution[kind]
        is_far = one and one["distance"] > max(_FAR * one["floor"], one["chance"])
        if is_far and one["interval"][0] > one["floor"]:
            measured = (
                f"{title} are {one['distance']:.2f} apart, against a floor of {one['floor']:.2f}."
            )
            yield measured, advise(topic, fix)
