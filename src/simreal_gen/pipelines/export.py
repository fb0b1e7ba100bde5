"""`export`: a set as COCO, YOLO or BOP, or a detector as ONNX."""

from typing import Any

from simreal_gen.core.config import load_config
from simreal_gen.core.ray_job import refuse_ray_working_dir
from simreal_gen.core.signals import stop_request
from simreal_gen.pipelines.commands import import_with_extras
from simreal_gen.pipelines.export_config import ExportConfig, ExportResult


def export(**keys: Any) -> ExportResult:
    """Write a set or a detector for other tools. No file of the user's is replaced."""
    config = load_config(ExportConfig, keys)
    refuse_ray_working_dir(config.place)
    with stop_request() as stop, stop.at_once():
        if config.format == "onnx":
            return import_with_extras("simreal_gen.pipelines.export_model").export_model(config)
        from simreal_gen.pipelines.export_set import export_set

        return export_set(config)
