"""The table of commands, which feeds the command line and `simreal_gen.<name>`.

The module of command `name` has the function `name` and the classes `NameConfig` and `NameResult`.
"""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any, NamedTuple

from simreal_gen.core.extras import import_with_extras

if TYPE_CHECKING:
    from simreal_gen.core.config.section import Section


class Command(NamedTuple):
    module: str
    summary: str
    example: str  # keys only
    takes_run_keys: bool = False  # besides its own


COMMANDS = {
    "run": Command(
        "simreal_gen.pipelines.run",
        "Generate labelled images as WebDataset shards.",
        "scene=bin_pick n=1000",
    ),
    "inspect": Command(
        "simreal_gen.pipelines.inspect",
        "Show what is understood of your meshes or photos.",
        "objects=cad",
    ),
    "preview": Command(
        "simreal_gen.pipelines.preview",
        "Write a gallery with overlays and label statistics.",
        "data=out/bin_pick",
    ),
    "verify": Command(
        "simreal_gen.pipelines.verify",
        "Check a set's counts, hashes and decoding.",
        "data=out/bin_pick",
    ),
    "sample": Command(
        "simreal_gen.pipelines.sample",
        "Make one sample again from its key.",
        "data=out/bin_pick key=000012_000003",
        takes_run_keys=True,
    ),
    "export": Command(
        "simreal_gen.pipelines.export",
        "Write a set as COCO, YOLO or BOP, or a detector as ONNX.",
        "data=out/bin_pick format=coco out=out/coco",
    ),
    "train": Command(
        "simreal_gen.pipelines.train",
        "Train a detector on generated shards.",
        "data=out/bin_pick out=out/model",
    ),
    "predict": Command(
        "simreal_gen.pipelines.predict",
        "Find parts in photos.",
        "model=out/model images=photos out=out/found",
    ),
    "setup": Command(
        "simreal_gen.pipelines.setup", "Build a back end's environment.", "backend=blenderproc"
    ),
    "doctor": Command(
        "simreal_gen.pipelines.doctor",
        "Check a back end against scenes with known answers.",
        "backend=trace",
    ),
    "eval": Command(
        "simreal_gen.pipelines.eval",
        "Score a model or detections on labelled photos.",
        "model=out/model real=DIR",
    ),
    "gap": Command(
        "simreal_gen.pipelines.gap",
        "Report the gap to real photos, with advice.",
        "data=out/bin_pick real=DIR",
    ),
    "calibrate": Command(
        "simreal_gen.pipelines.calibrate.command",
        "Fit camera, sensor and scene ranges to real frames.",
        "real=DIR",
        takes_run_keys=True,
    ),
    "ablate": Command(
        "simreal_gen.pipelines.ablate.command",
        "Measure what each factor or strength is worth.",
        "scene=bin_pick real=DIR",
        takes_run_keys=True,
    ),
    "adapt": Command(
        "simreal_gen.pipelines.adapt.command",
        "Train while the ranges adapt to the model.",
        "method=adr scene=bin_pick",
        takes_run_keys=True,
    ),
}

# What `simreal_gen` exports, with the module of each name.
PUBLIC_NAMES = {
    **{name: command.module for name, command in COMMANDS.items()},
    **{f"{name.title()}Result": command.module for name, command in COMMANDS.items()},
    "ShardLoader": "simreal_gen.datasets.loading.loader",
    "SampleStream": "simreal_gen.engine.stream",
}


def command_config(name: str) -> "type[Section]":
    return getattr(import_with_extras(COMMANDS[name].module), f"{name.title()}Config")


def command_function(name: str) -> Callable[..., Any]:
    return getattr(import_with_extras(COMMANDS[name].module), name)
