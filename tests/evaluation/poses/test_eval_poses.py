import json
import sys
from types import SimpleNamespace

import numpy as np
import pytest
import trimesh

import simreal_gen
from simreal_gen.assets.meshes.casting import RayCaster
from simreal_gen.core.errors import SimrealError
from simreal_gen.evaluation.poses.estimates import PoseEstimates, encode_poses
from simreal_gen.evaluation.poses.models import PartModel
from simreal_gen.scene.camera import Intrinsics
from tests.evaluation import plates

SHOTS = plates.shoot(3, 5)
HALF_TURN = np.diag([-1.0, -1, 1, 1])


@pytest.fixture
def real(tmp_path):
    return plates.add_depth_and_models(plates.write_bop(tmp_path / "real", SHOTS), SHOTS)


def estimates(change=lambda pose, obj_id: pose, shots=SHOTS, key=lambda index: (2, index)):
    found = {}
    for index, shot in enumerate(shots):
        poses = [change(*pair) for pair in zip(plates.pose_matrices(shot), shot.ids, strict=True)]
        found[key(index)] = PoseEstimates(np.array(poses), np.ones(4), np.array(shot.ids))
    return found


def score(real, found, **keys):
    file = real.parent / "found.csv"
    file.write_bytes(found if isinstance(found, bytes) else encode_poses(found))
    return simreal_gen.eval(real=str(real), poses=str(file), out=str(real.parent / "out"), **keys)


def shifted(direction, diameters):
    def change(pose, obj_id):
        pose[:3, 3] += np.multiply(direction, diameters * np.hypot(*plates.SIZES_MM[obj_id]))
        return pose

    return change


def test_true_poses_score_in_full(real):
    result = score(real, estimates())
    stored = json.loads((real.parent / "out/metrics.json").read_text())
    assert stored == result.metrics and stored["pose_ar"] == 1 and "ap" not in stored
    assert [row["add"] for row in stored["poses"]["per_class"]] == [1, 1, 1]
    assert "Pose AR 100.0, VSD 100.0" in str(result) and not stored["warnings"]


def test_labelled_poses_in_metres_are_refused(real):
    (file,) = real.rglob("scene_gt.json")
    labels = json.loads(file.read_text())
    for row in (row for rows in labels.values() for row in rows):
        row["cam_t_m2c"] = [mm / 1000 for mm in row["cam_t_m2c"]]
    file.write_text(json.dumps(labels))
    with pytest.raises(SimrealError, match="cam_t_m2c must be in millimetres"):
        score(real, estimates())


def test_a_known_shift_passes_just_the_thresholds_above_it(real):
    poses = score(real, estimates(shifted((1, 0, 0), 0.22))).metrics["poses"]
    assert (poses["mssd"], poses["add"]) == pytest.approx((0.6, 0))
    parts = [
        (plates.SIZES_MM[i], p[2]) for s in SHOTS for i, p in zip(s.ids, s.places_mm, strict=True)
    ]
    at_640_px = [
        0.22 * np.hypot(*size) * plates.FOCAL / z * 640 / plates.WIDTH for size, z in parts
    ]
    assert poses["mspd"] == pytest.approx(np.less.outer(at_640_px, range(5, 51, 5)).mean())
    # Two plates of width w that are s apart share (w - s) / (w + s) of their union.
    vsd = [2 / (1 + size[0] / (0.22 * np.hypot(*size))) for size, _ in parts]
    assert poses["vsd"] == pytest.approx(np.less.outer(vsd, np.arange(1, 11) / 20).mean(), abs=0.03)
    assert poses["ar"] == pytest.approx((poses["vsd"] + poses["mssd"] + poses["mspd"]) / 3)


def test_an_approximate_symmetry_hides_no_turned_pose(real):
    turned = estimates(lambda pose, _: pose @ HALF_TURN)
    for is_approximate in (True, False):
        entry = {"symmetries_discrete": [HALF_TURN.ravel().tolist()]}
        table = dict.fromkeys(plates.SIZES_MM, entry | {"symmetries_approximate": is_approximate})
        (real / "models/models_info.json").write_text(json.dumps(table))
        result = score(real, turned)
        assert result.metrics["poses"]["mssd"] == (not is_approximate)
        assert ("Only details tell" in str(result)) == is_approximate


@pytest.mark.parametrize("shift_mm", [0, 30])
def test_cad_with_another_origin_than_the_labels_is_named(real, tmp_path, shift_mm):
    (models := tmp_path / "model" / "models").mkdir(parents=True)
    low, high = trimesh.load_mesh(real / "models/obj_000001.ply").bounds
    entry = {f"min_{axis}": x + shift_mm for axis, x in zip("xyz", low, strict=True)}
    entry |= {f"size_{axis}": x for axis, x in zip("xyz", high - low, strict=True)}
    (models / "models_info.json").write_text(json.dumps({"1": entry}))
    classes = [{"id": i, "name": f"obj_{i:06d}"} for i in plates.SIZES_MM]
    (models.parent / "model.json").write_text(json.dumps({"classes": classes}))
    result = score(real, estimates(), classes=str(models.parent))
    assert ("has another origin" in str(result)) == bool(shift_mm)


def test_symmetries_come_from_models_eval_if_there_is_one(real):
    turned = estimates(lambda pose, _: pose @ HALF_TURN)
    poses = score(real, turned).metrics["poses"]
    assert [poses[k] for k in ("vsd", "mssd", "add", "add_s", "add_or_add_s")] == [1, 0, 0, 1, 0]
    (real / "models").rename(real / "models_eval")
    (real / "models").mkdir()
    entry = {"symmetries_discrete": [HALF_TURN.ravel().tolist()]}
    plates.save_json(real / "models_eval/models_info.json", dict.fromkeys("123", entry))
    poses = score(real, turned).metrics["poses"]
    assert [poses[k] for k in ("ar", "add", "add_or_add_s")] == [1, 0, 1]


def test_only_the_best_estimates_count_each_for_one_of_the_most_visible_parts(real):
    shot = SHOTS[0]
    twice, first = shot.ids[3], shot.ids.index(shot.ids[3])
    poses, scene = plates.pose_matrices(shot), real / "test/000002"

    def recall(parts, scores):
        found = PoseEstimates(poses[parts], np.array(scores), np.full(len(parts), twice))
        result = score(real, {(2, 0): found}).metrics["poses"]
        return result["ar"] * result["instances"], result["instances"]

    assert recall([first, 3], [1, 1]) == pytest.approx((2, 12))
    assert recall([first, first, 3], [0.9, 0.8, 0.7]) == pytest.approx((1, 12))
    plates.edit_json(scene / "scene_gt_info.json", lambda t: t["0"][first].update(visib_fract=0.09))
    assert recall([first, 3], [0.9, 0.8]) == pytest.approx((0, 11))
    target = {"scene_id": 2, "im_id": 0, "obj_id": twice, "inst_count": 1}
    plates.save_json(real / "test_targets_bop19.json", [target])
    assert recall([first, 3], [0.8, 0.9]) == pytest.approx((1, 1))


def test_shards_without_depth_give_what_they_can(tmp_path):
    shards = plates.write_shards(tmp_path / "set", SHOTS)
    result = score(shards, estimates(key=lambda index: divmod(index, 2)))
    assert (result.metrics["pose_ar"], result.metrics["poses"]["mssd"]) == (None, 1)
    assert "VSD needs depth" in str(result) and np.isnan(result.ap)


def test_a_lens_bends_the_depth_of_a_model():
    box = trimesh.creation.box((300, 200, 2))
    model, pose = PartModel(box.vertices, box.faces, 360, np.eye(4)[None]), np.eye(4)
    pose[2, 3] = 201
    camera = Intrinsics(192, 128, 100, 100, 95.5, 63.5, (-0.15, 0, 0, 0, 0))
    on_plane = 200 * camera.unproject(np.indices((192, 128)).T)
    inside = (np.abs(on_plane[..., :2]) < (150, 100)).all(axis=2)
    distances = model.render(pose, camera).within(np.array([(0, 0), (128, 192)]))
    assert distances == pytest.approx(
        np.where(inside, np.linalg.norm(on_plane, axis=2), 0), abs=0.01
    )


@pytest.mark.parametrize(
    "lens", [((0,) * 5, "opencv"), ((-0.3, 0, 0, 0, 0), "opencv"), ((0,) * 4, "fisheye")]
)
def test_the_depth_of_a_model_is_what_rays_meet_even_around_the_camera(lens):
    camera, rng = Intrinsics(97, 61, 60, 60, 48, 30, *lens), np.random.default_rng(0)
    rays = np.nan_to_num(camera.unproject(np.indices((97, 61)).T).reshape(-1, 3), nan=1e-9)
    lengths = np.linalg.norm(rays, axis=1)
    for mesh in (trimesh.creation.box((300, 200, 90)), trimesh.creation.torus(90, 30)):
        model = PartModel(mesh.vertices, mesh.faces, 360, np.eye(4)[None])
        for z_mm in (-500, 10, 90, 200, 400, 400):
            pose = trimesh.transformations.random_rotation_matrix(rng.random(3))
            pose[:3, 3] = *rng.normal(0, 60, 2), z_mm
            cast = RayCaster(mesh.copy().apply_transform(pose).vertices, mesh.faces)
            hits = cast(0 * rays, rays / lengths[:, None])
            expected = np.where((hits["primID"] >= 0) & (lengths >= 1), hits["tfar"], 0)
            drawn = model.render(pose, camera).within(np.array([(0, 0), (61, 97)]))
            assert np.count_nonzero(np.abs(drawn.ravel() - expected) > 0.05) <= 2


def as_pandas(text):
    return "\n".join(f"{n or ''},{line}" for n, line in enumerate(text.splitlines()))


def as_lists(text):
    rows = [line.split(",") for line in text.splitlines()[1:]]
    return "\n".join(
        ",".join([*row[:4], *(f'"[{cell.replace(" ", ", ")}]"' for cell in row[4:6])])
        for row in rows
    )


SAVED = {
    "no header": lambda text: text.partition("\n")[2],
    "spreadsheet": lambda text: "\ufeff" + text.translate({44: ";", 46: ",", 10: "\r\n"}),
    "joined files": lambda text: text + "\n" + text.partition("\n")[0],
    "pandas": as_pandas,
    "lists": as_lists,
}


@pytest.mark.parametrize("name", SAVED)
def test_a_file_scores_the_same_however_it_was_saved(real, name):
    text = encode_poses(estimates(shifted((0, 1, 0), 0.12))).decode()
    assert score(real, SAVED[name](text).encode()).metrics["poses"]["mssd"] == pytest.approx(0.8)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("2,0,1,1,1 0 0 0 1 0,0 0 9,-1", "line 1: .* is not 9 numbers"),
        ("scene_id,im_id,obj_id,R,t\n", "no column score"),
        ("7,0,1,1,1 0 0 0 1 0 0 0 1,0 0 9,-1", r"no image of .*\(7, 0\).*\(2, 0\)"),
        ("2,0,9,1,1 0 0 0 1 0 0 0 1,0 0 9,-1\n2,0", "line 2 is cut short"),
        ('[{"bbox": []}]', "JSON.*detections="),
        ("", "has no poses"),
    ],
)
def test_a_bad_file_is_named_with_its_fault(real, text, message):
    with pytest.raises(SimrealError, match=message):
        score(real, text.encode())


def test_metres_and_failed_poses_get_a_warning(real):
    def change(pose, obj_id):
        pose[:3] *= (1, 1, 1, 0.001) if obj_id > 1 else 0
        return pose

    metrics = score(real, estimates(change)).metrics
    assert metrics["pose_ar"] == 0
    assert "no rigid motions" in metrics["warnings"][0] and "millimetres" in metrics["warnings"][1]


def test_a_set_without_poses_or_models_says_so(tmp_path):
    with pytest.raises(SimrealError, match="no labelled poses"):
        score(plates.write_coco(tmp_path / "coco", SHOTS), estimates(key=lambda i: (0, i)))
    bare = plates.write_bop(tmp_path / "bop", SHOTS)
    with pytest.raises(SimrealError, match="no models/"):
        score(bare, estimates())
    shards = plates.write_shards(tmp_path / "set", SHOTS)
    assert score(bare, estimates(), classes=str(shards)).metrics["poses"]["mssd"] == 1


def test_a_models_poses_are_scored_and_written(real, tmp_path, monkeypatch):
    detector = plates.PoseDetector()
    camera = {"width": plates.WIDTH, "height": plates.HEIGHT}
    detector.info |= {"camera": camera}
    stand_in = SimpleNamespace(Predictor=lambda *_, **__: detector)
    monkeypatch.setitem(sys.modules, "simreal_gen.training.inference.model", stand_in)
    keys = {"real": str(real), "out": str(tmp_path / "out")}
    assert simreal_gen.eval(model="m", depth=False, **keys).metrics["poses"] is None
    first = simreal_gen.eval(model="m", **keys).metrics
    assert first["pose_ar"] > 0.95 and first["ap"] == pytest.approx(1)
    again = simreal_gen.eval(poses=keys["out"], detections=keys["out"], **keys).metrics
    assert [again[k] for k in ("poses", "poses_sha256")] == [first["poses"], first["poses_sha256"]]
    (real / "models/obj_000002.ply").unlink()
    result = simreal_gen.eval(model="m", **keys)
    assert result.ap == pytest.approx(1) and "obj_000002.ply is missing" in str(result)
    (tmp_path / "out/poses.csv").write_text("mine")
    with pytest.raises(SimrealError, match=r"poses\.csv"):
        simreal_gen.eval(model="m", **keys)
