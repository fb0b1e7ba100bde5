"""`export` of a trained detector."""

import os
from pathlib import Path

from simreal_gen.core.errors import SimrealError
from simreal_gen.core.files import writing
from simreal_gen.core.storage import Location, locate, write_file
from simreal_gen.pipelines.export_config import ExportConfig, ExportResult
from simreal_gen.training.onnx_export import onnx_bytes


def export_model(config: ExportConfig) -> ExportResult:
    assert config.model
    folder, out = locate(config.model), config.place
    if not isinstance(folder, Path):
        raise SimrealError(f"model={folder}: a model must be in a local folder. Copy it there.")
    file = out if out.suffix.lower() == ".onnx" else out / "model.onnx"
    _require_free(file)
    data = onnx_bytes(folder, config.min_score, config.max_detections)
    _require_free(file)
    with writing(Path(str(file))):
        file.parent.mkdir(parents=True, exist_ok=True)
    write_file(file, data)
    return ExportResult(file, f"the detector ({len(data) / 1e6:.0f} MB), checked with onnxruntime")


def _require_free(file: Location) -> None:
    if os.path.lexists(file) if isinstance(file, Path) else file.exists():
        raise SimrealError(f"{file} exists, and export replaces no file. Choose another out=.")
