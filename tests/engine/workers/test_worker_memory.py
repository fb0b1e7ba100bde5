import json

import pytest

from simreal_gen.engine.config import load_run_config
from simreal_gen.engine.workers.worker import default_workers

GB = 10**9


def workers(cores, memory_gb, **keys):
    return default_workers(
        load_run_config({"scene": "bin_pick", "n": 1, **keys}), cores, memory_gb * GB
    )


@pytest.mark.parametrize(
    ("width", "height", "measured_peak_gb"),
    [(640, 480, 0.91), (2000, 1500, 1.3), (4000, 3000, 3.7)],
)
@pytest.mark.parametrize("memory_gb", [8, 16, 64])
def test_workers_at_their_peak_fit_into_memory_and_use_half(
    width, height, measured_peak_gb, memory_gb
):
    count = workers(256, memory_gb, camera={"width": width, "height": height})
    assert memory_gb / 2 < count * measured_peak_gb + 1 < memory_gb


def test_a_calibration_files_size_counts_as_the_keys_do(tmp_path):
    camera = {"width": 4000, "height": 3000, "fx": 4e3, "fy": 4e3, "cx": 2e3, "cy": 1.5e3}
    (tmp_path / "camera.json").write_text(json.dumps(camera))
    assert workers(8, 16, camera={"calibration": tmp_path / "camera.json"}) == 3
    assert (workers(8, 16), workers(8, 1)) == (8, 1)
