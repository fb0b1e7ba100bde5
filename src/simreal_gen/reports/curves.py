"""The plot of training losses and validation scores."""

import io
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from simreal_gen.core.storage.files import write_atomically

_SCORES = {"ap": "box AP", "ap50": "box AP50", "mask_ap": "mask AP"}


def plot_curves(curves: Mapping[str, Any], path: Path) -> None:
    """Draw the content of `curves.json` as a PNG."""
    from matplotlib.figure import Figure

    figure = Figure(figsize=(10, 3.8), layout="constrained")
    left, right = figure.subplots(1, 2, sharex=True)
    losses, scores = curves["losses"], curves["validation"]
    for name in [name for name in losses[0] if name != "step"]:
        left.plot([row["step"] for row in losses], [row[name] for row in losses], label=name)
    left.set(title="Training losses", xlabel="step", ylim=(0, None))
    left.legend()
    for key, label in _SCORES.items():
        if scores and key in scores[0]:
            steps = [row["step"] for row in scores]
            right.plot(steps, [100 * row[key] for row in scores], "o-", label=label, clip_on=False)
            right.legend()
    title = "Held-out synthetic scenes" if scores else "No held-out scene to score"
    right.set(title=title, xlabel="step", ylim=(0, 100))
    for axes in (left, right):
        axes.grid(alpha=0.3)
    picture = io.BytesIO()
    figure.savefig(picture, format="png", dpi=110)
    write_atomically(path, picture.getvalue())
