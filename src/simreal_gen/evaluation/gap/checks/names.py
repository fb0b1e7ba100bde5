"""Class names and ids."""

from collections.abc import Sequence

from simreal_gen.core.phrases import listing
from simreal_gen.datasets.real.items import ImageLabels
from simreal_gen.evaluation.classes import ClassMatch
from simreal_gen.evaluation.gap.findings import Check, advise
from simreal_gen.evaluation.protocol import class_warnings, labelled_classes, shares_classes


def describe_shift(stated: ClassMatch, inferred: ClassMatch) -> str:
    moved = {own: real for own, real in inferred.ids.items() if stated.ids.get(own) != real}
    offsets = {real - stated.ids.get(own, own) for own, real in moved.items()}
    kind = (
        f"Shifted class ids (by {min(offsets):+d})"
        if len(offsets) == 1 and 0 not in offsets
        else "Shifted or exchanged class ids"
    )
    pairs = (
        f"{stated.own[own]} where the labels say {stated.real[real]}" for own, real in moved.items()
    )
    return f"{kind}: the photos steadily show {listing(pairs, 3)}."


def check_classes(
    stated: ClassMatch, inferred: ClassMatch | None, labels: Sequence[ImageLabels] | None
) -> Check:
    if labels is None:
        return Check("unchecked", "The real set has no labels.")
    used = inferred or stated
    values = {
        "matched": used.ids,
        "only_synthetic": [used.own[obj_id] for obj_id in used.only_own],
        "only_real": [used.real[i] for i in labelled_classes(labels) if i in used.only_real],
    }
    if inferred:
        finding = f"{describe_shift(stated, inferred)} The rest of this report pairs them as found."
        fix = f"Correct the labels' class ids, or state the pairs: {inferred.as_key()}."
        return Check("fault", finding, advise("class_map", fix), values)
    pairing = "If these are the same parts under other names or ids, pair them."
    if not shares_classes(used, labels):
        finding = (
            f"No class matches, so nothing is scored. Generated: {listing(used.own.values())}. "
            f"Real: {listing(used.real.values())}."
        )
        return Check("fault", finding, advise("class_map", pairing), values)
    if warnings := class_warnings(used, labels):
        if not (used.is_guess or values["only_real"]):  # The photos need not show every class.
            return Check("ok", " ".join(warnings), values=values)
        return Check("warning", " ".join(warnings), advise("class_map", pairing), values)
    return Check("ok", f"All {len(used.ids)} classes match.", values=values)
