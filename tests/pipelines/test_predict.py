import pytest

import simreal_gen
from tests.datasets.real.test_video import write_video
from tests.evaluation import plates
from tests.training.shapes import write_backbone

pytestmark = pytest.mark.slow


def test_the_split_taken_and_photos_of_another_size_are_pointed_out(tmp_path):
    shots, model = plates.shoot(2, 0), tmp_path / "model"
    keys = {"steps": 1, "batch_size": 2, "crop_size": 96, "workers": 0, "device": "cpu"}
    data = plates.write_shards(tmp_path / "data", shots)
    simreal_gen.train(data=data, out=model, backbone=write_backbone(tmp_path), **keys)
    real = plates.write_yolo(plates.write_yolo(tmp_path / "real", shots), shots, split="train")
    found = simreal_gen.predict(model=model, images=real, out=tmp_path / "found")
    assert len(found.notes) == 1 and "Took the split" in str(found)

    plates.save_image(real / "images/val/photo0.png", shots[0].rgb.repeat(2, 0).repeat(2, 1))
    warning = "1 of 2 images have a size such as 384 x 256, but the model was trained on 192 x 128"
    assert warning in str(simreal_gen.predict(model=model, images=real, out=found.out))
    assert warning in str(simreal_gen.eval(model=model, real=real, out=tmp_path / "eval"))

    video = write_video(tmp_path / "cell.mp4", 9)
    found = simreal_gen.predict(model=model, images=video, max_frames=3, out=found.out)
    names = sorted(path.name for path in (found.out / "overlays").iterdir())
    assert names == [f"000000_00000{number}_frame_{number}.jpg" for number in (0, 4, 8)]
