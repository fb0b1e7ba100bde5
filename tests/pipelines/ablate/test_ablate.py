"""`ablate` from parts to report. One study renders its sets, and the others copy them."""

import json
import shutil
from pathlib import Path

import pytest

import simreal_gen
from simreal_gen import SimrealError
from simreal_gen.cli.main import main
from simreal_gen.core.arrays import nested_spread
from simreal_gen.datasets.real.fingerprints import fingerprint
from simreal_gen.datasets.real.formats.shards import read_shards
from simreal_gen.engine.config import deciding_keys, load_run_config
from simreal_gen.evaluation.comparison import Comparison
from simreal_gen.pipelines.results import read_frame_list
from simreal_gen.pipelines.studies import study
from simreal_gen.pipelines.studies.targets import is_held_out
from tests.pipelines import runs
from tests.training.shapes import write_backbone, write_shapes


@pytest.fixture(scope="module")
def keys(tmp_path_factory):
    folder = tmp_path_factory.mktemp("inputs")
    train = {"steps": 2, "batch_size": 2, "crop_size": 96, "workers": 0, "holdout_every": 2}
    train |= {"backbone": write_backbone(folder), "device": "cpu"}
    return {
        **runs.small_keys(runs.write_parts(folder / "parts")),
        "n": 6,
        "views": 1,
        "workers": 1,
        "seeds": 1,
        "realities": 1,
        "reality_images": 6,
        **{f"train.{key}": value for key, value in train.items()},
    }


@pytest.fixture(scope="module")
def rendered(keys, tmp_path_factory):
    """A study that is stopped before its second training, and then goes on."""
    out, train = tmp_path_factory.mktemp("ablate") / "my <b>study", study.train

    def train_one(**arm):
        if "no-lighting" in arm["out"]:
            raise KeyboardInterrupt
        return train(**arm)

    with pytest.MonkeyPatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(study, "train", train_one)
        simreal_gen.ablate(**keys, factors="lighting", out=out)
    before = work(out)
    result = simreal_gen.ablate(**keys, factors="lighting", out=out)
    assert before and before.items() < work(out).items()
    return result


@pytest.fixture
def with_photos(keys, rendered, monkeypatch, tmp_path):
    """Keys of a study whose sets are copies, and whose photos are the rendered reality."""

    def copy(out, **_):
        shutil.copytree(rendered.out / "sets" / Path(out).name, out, dirs_exist_ok=True)

    monkeypatch.setattr(study, "run", copy)
    return keys | {"real": rendered.out / "realities" / "reality-1", "out": tmp_path / "out"}


def work(out):
    patterns = ("*.tar", "*.safetensors", "detections/*")
    return {path: path.stat().st_mtime_ns for one in patterns for path in out.rglob(one)}


def model_info(result, arm):
    return json.loads((result.out / "arms" / arm / "model" / "model.json").read_text())


@pytest.mark.slow
def test_arms_have_the_same_scenes_and_budget_under_other_light(rendered):
    names = "as-given-seed0", "no-lighting-seed0"
    given, fixed = (read_shards(rendered.out / "sets" / name) for name in names)
    for one, other in zip(given, fixed, strict=True):
        assert (one.labels.camera_from_model == other.labels.camera_from_model).all()
        assert (one.load() != other.load()).any()
    first, second = (model_info(rendered, name)["training"] for name in names)
    assert first == second


@pytest.mark.slow
def test_the_report_agrees_with_eval_and_the_config_is_the_given_one(keys, rendered, tmp_path):
    report = json.loads((rendered.out / "report.json").read_text())
    assert report == rendered.report
    arm, reality = rendered.out / "arms/no-lighting-seed0", rendered.out / "realities/reality-1"
    scored = simreal_gen.eval(model=arm / "model", real=reality, out=tmp_path, device="cpu")
    assert report["settings"][1]["ap"]["mean"] == scored.ap
    kept, fresh = (
        [row["bbox"] for row in json.loads(path.read_text())]
        for path in (arm / "detections/reality-1.json", tmp_path / "detections.json")
    )
    assert kept == fresh
    config = load_run_config({"config": rendered.config})
    given = {key: keys[key] for key in runs.small_keys("")}
    assert deciding_keys(config) == deciding_keys(load_run_config(given))
    assert (config.objects, config.tuned_on) == (keys["objects"], None)
    page = (rendered.out / "report.html").read_text()
    assert "With one seed" in page and "reality-1" in page and "my &lt;b&gt;study" in page


@pytest.mark.slow
def test_a_finished_study_repeats_no_work_and_refuses_other_keys(keys, rendered, capsys):
    words, before = (
        runs.words(keys | {"factors": "lighting", "out": rendered.out}),
        work(rendered.out),
    )
    assert main(["ablate", *words, "train.precision=float32"]) == 0
    printed = capsys.readouterr()
    assert "2 trainings" in printed.err and "worst AP" in printed.out
    assert main(["ablate", *words, "train.steps=3", "sensor.gamma=2"]) == 1
    refusal = capsys.readouterr().err
    assert "train.steps: 2 there, 3 now" in refusal and "sensor.gamma: uniform" in refusal
    assert work(rendered.out) == before


@pytest.mark.slow
def test_a_roots_test_split_is_scored_but_chooses_nothing(with_photos, monkeypatch, tmp_path):
    monkeypatch.setattr(Comparison, "best_supported", lambda *_: "no-lighting")
    root = tmp_path / "root"
    simreal_gen.export(data=with_photos["real"], format="bop", holdout_every=2, out=root)
    (root / "val").rename(root / "test")  # The root's test targets list the images of `val`.
    result = simreal_gen.ablate(**with_photos | {"real": root}, factors="lighting")
    config = load_run_config({"config": result.config})
    assert (config.lighting.strength, config.tuned_on) == (None, None)
    assert "name their split itself" in result.report["summary"]
    assert not is_held_out(str(root / "test"))


@pytest.mark.slow
def test_photos_that_chose_the_config_are_not_scored_again(with_photos, monkeypatch, tmp_path):
    monkeypatch.setattr(Comparison, "best_supported", lambda *_: "no-lighting")
    result = simreal_gen.ablate(**with_photos, factors="lighting")
    config = load_run_config({"config": result.config})
    assert config.lighting.strength == 0 and len(read_frame_list(config.tuned_on)) == 6
    with pytest.raises(SimrealError, match="6 of the 6 photos"):
        simreal_gen.ablate(**with_photos | {"out": tmp_path / "next"}, config=result.config)

    result.config.write_text(edited := result.config.read_text() + "seed: 5\n")
    with pytest.raises(SimrealError, match="or it was edited"):
        simreal_gen.ablate(**with_photos, factors="lighting")
    assert result.config.read_text() == edited


@pytest.mark.slow
def test_real_counts_fine_tune_one_model_for_equal_steps(with_photos, rendered):
    photos = rendered.out / "sets" / "no-lighting-seed0"
    keys = with_photos | {"real_train": photos, "real_only": "[backbone,init]"}
    keys["train.init"] = rendered.out / "arms/as-given-seed0/model"
    with pytest.raises(SimrealError, match=r"asks for 7 photos, .* has 6"):
        simreal_gen.ablate(**keys, real_counts=[7])
    result = simreal_gen.ablate(**keys, real_counts=[2])
    rows = result.report["settings"]
    infos = {row["name"]: model_info(result, f"{row['name']}-seed0") for row in rows}
    assert {
        name: (bool(i["training"]["init"]), i["training"].get("real_share"), i["training"]["steps"])
        for name, i in infos.items()
    } == {
        "hybrid-0": (True, None, 2),
        "hybrid-2": (True, 0.25, 2),
        "real-only-2": (False, 1, 2),
        "real-tuned-2": (True, 1, 2),
    }
    learnt = [fingerprint(read_shards(photos)[index].load()) for index in nested_spread(6, 2)]
    known = [[photo["fingerprint"] for photo in info["tuned_on"]] for info in infos.values()]
    assert known == [[], learnt, learnt, learnt]
    assert "Photos alone" in (result.out / "report.html").read_text()


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"factors": "light"}, "factors=.*light.*: expected 'layout'"),
        ({"strengths": "[-1]"}, "strengths"),
        ({"strengths": "1"}, "only the config's own"),
        ({"factors": "clutter", "clutter.enabled": False}, "clutter is off already"),
        ({"real_counts": "[0,10]"}, "needs real_train=PATH"),
        ({"real_counts": "2", "strengths": "2"}, "a study of its own"),
        ({"real_only": "init"}, "no effect without real_counts"),
        ({"train.real_train": "photos"}, r"write real_train=, not train\.real_train="),
        ({"train.real_share": 0.5}, "no effect without real_train"),
        ({"train.step": 5}, r"Did you mean train\.steps"),
        ({"train.backbone": "gone.safetensors"}, "does not exist"),
        ({"train.init": "photos"}, r"has no model\.json"),
        ({"real": "gone"}, "does not exist"),
        ({"real": "photos", "real_train": "copies"}, "3 of the 8 photos"),
        ({"real": "photos", "objects": "obj_000009.stl"}, "None of the detector's classes"),
        ({"real": "photos", "out": "photos/study"}, "lies in real="),
        ({"out": "photos"}, "holds other files"),
        ({"out": "s3://bucket/study"}, "Name a local folder"),
    ],
)
def test_bad_input_is_refused_before_any_work(keys, monkeypatch, tmp_path, changes, message):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(study, "run", lambda **_: pytest.fail("it began to generate"))
    write_shapes(tmp_path / "photos")
    write_shapes(tmp_path / "copies", n=3)
    shutil.copy(Path(keys["objects"], "m6.v2.stl"), "obj_000009.stl")
    with pytest.raises(SimrealError, match=message):
        simreal_gen.ablate(**keys | changes)
