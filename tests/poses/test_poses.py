from dataclasses import replace

import numpy as np
import pytest
from scipy.spatial.transform import Rotation

from simreal_gen.poses.cad import Cad
from simreal_gen.poses.finder import Sightings, place_parts
from simreal_gen.poses.results import CONFIDENT, PlacingOptions
from simreal_gen.scene.calibration_files.read import resized
from tests.poses.heaps import (
    CAMERA,
    CUP,
    DIAMETERS,
    DIE,
    LONGER_STEP,
    MESHES,
    SHAFT,
    SHEET,
    STEP,
    box,
    heap,
    mesh_of,
    posed,
    step,
    write_cad,
)

TILTED = 200, 25, 40  # shows the top of a step, with its boss


@pytest.mark.parametrize("class_id", [STEP, SHAFT, SHEET, DIE])
def test_any_rotation_is_found_through_noise_and_holes_or_is_not_confident(class_id, cad):
    errors, scores = [], []
    for seed, turn in enumerate(Rotation.random(12, rng=class_id).as_euler("xyz", degrees=True)):
        scene = heap(posed(class_id, (40, -20, 430), turn), seed=seed)
        poses, (score,), _ = scene.place(cad)
        errors.append(scene.error(cad, 0, poses[0]) if score else np.inf)
        scores.append(score)
    errors, scores = np.array(errors), np.array(scores)
    assert (errors < 0.05).sum() >= 10 and np.median(errors) < 0.025
    assert (errors[scores >= CONFIDENT] < 0.1).all()


@pytest.mark.parametrize(
    "lens",
    [
        {"distortion": (-0.35, 0.1, 0.002, -0.003, 0)},
        {"distortion": (-0.05, 0.01, 0, 0), "model": "fisheye"},
    ],
)
def test_a_part_in_the_corner_of_a_bent_image_needs_the_lens(lens, cad):
    camera = replace(CAMERA, fx=250, fy=255, **lens)
    scene = heap(posed(STEP, (130, 85, 260), TILTED), camera=camera, floor_mm=320)
    assert scene.error(cad, 0, scene.place(cad).poses[0]) < 0.02
    scene.frame = replace(scene.frame, camera=replace(CAMERA, fx=250, fy=255))
    pose = scene.place(cad).poses[0]
    assert np.isnan(pose).all() or scene.error(cad, 0, pose) > 0.05


def test_a_fine_image_gives_the_pose_of_a_coarse_one(cad):
    fine = replace(CAMERA, width=1600, height=1200, fx=2000, fy=2000, cx=800, cy=600)
    scene = heap(posed(STEP, (0, 0, 430), TILTED), camera=fine)
    assert scene.error(cad, 0, scene.place(cad).poses[0]) < 0.01


def test_a_covered_part_is_fitted_despite_its_neighbours_pixels_and_the_images_edge(cad):
    scene = heap(posed(STEP, (0, 0, 460), TILTED), posed(SHAFT, (-25, -10, 420), (90, 0, 20)))
    rows, columns = np.nonzero(scene.masks[0])
    stolen = np.zeros_like(scene.masks[0])
    stolen[rows.min() : rows.max(), columns.min() - 5 : columns.max()] = True
    scene.masks[0] = scene.masks[0] | (stolen & scene.masks[1] & np.roll(scene.masks[0], -6, 1))
    assert scene.error(cad, 0, scene.place(cad).poses[0]) < 0.03

    cut = heap(posed(STEP, (-160, 0, 430), TILTED))
    assert cut.masks[0][:, 0].any()
    poses, _, picks = cut.place(cad)
    assert cut.error(cad, 0, poses[0]) < 0.03 and picks.on_top[0] < 0.5


def test_depth_makes_up_for_the_half_of_a_part_that_its_mask_misses(cad):
    scene = heap(posed(STEP, (0, 0, 430), TILTED))
    scene.masks[0][:, : int(np.median(np.nonzero(scene.masks[0])[1]))] = False
    (pose,), (score,), _ = scene.place(cad)
    assert scene.error(cad, 0, pose) < 0.03 and score > 0.4


def test_only_colour_settles_a_cube(cad):
    scene = heap(posed(DIE, (0, 0, 430), (30, 40, 10)))
    poses, scores, _ = scene.place(cad)
    assert scene.error(cad, 0, poses[0]) < 0.03
    scene.frame = replace(scene.frame, rgb=np.full_like(scene.frame.rgb, 128))
    assert scene.place(cad).pose_scores[0] < min(scores[0], CONFIDENT)


def test_a_cup_whose_handle_is_behind_it_is_not_confident(cad):
    shown, hidden = (heap(posed(CUP, (0, 0, 430), (90, turn, 0))) for turn in (0, -90))
    assert hidden.masks[0].sum() < shown.masks[0].sum()
    assert hidden.place(cad).pose_scores[0] < CONFIDENT


def test_the_wrong_class_gets_a_pick_but_no_pose_and_the_bare_floor_neither(cad):
    scene = heap(posed(STEP, (-70, 0, 430), TILTED))
    scene.masks.append(np.roll(scene.masks[0], 130, axis=1))
    poses, scores, picks = scene.place(cad, [(0, CUP, 0.9), (1, STEP, 0.9)])
    assert np.isnan(poses).all() and not scores.any()
    assert picks.point_mm[0, 2] < 460 and np.isnan(picks.point_mm[1]).all()


def test_a_flat_face_level_with_the_floor_needs_a_sure_detection(cad):
    scene = heap(posed(SHEET, (0, 0, 499.7), (0, 0, 30)))
    assert scene.place(cad, [(0, SHEET, 0.9)]).pose_scores[0] > CONFIDENT
    poses, _, picks = scene.with_depth(heap().frame.depth_mm).place(cad, [(0, SHEET, 0.25)])
    assert np.isnan(poses).all() and np.isnan(picks.point_mm).all()


def test_a_mask_that_spills_onto_the_floor_does_not_draw_the_cup_there(cad):
    scene = heap(posed(SHAFT, (0, 0, 480), (90, 0, 0)))
    scene.masks[0] = scene.masks[0] | np.roll(scene.masks[0], 25, axis=1)
    assert scene.place(cad, min_pose_score=1).picks.point_mm[0, 2] < 490


@pytest.mark.parametrize("rows", [[(0, STEP, 0.12)], [(0, STEP, 0.8), (0, STEP + 1, 0.05)]])
def test_a_twin_that_the_detector_doubts_or_omits_is_tried_too(rows, tmp_path, monkeypatch):
    twin = mesh_of(step(70).translate((100, -30, 20)) - box((12, 12, 40), (80, -30, 20)))
    monkeypatch.setitem(MESHES, STEP + 1, twin)
    monkeypatch.setitem(DIAMETERS, STEP + 1, DIAMETERS[STEP])
    scene, both = heap(posed(STEP + 1, (0, 0, 430), TILTED)), write_cad(tmp_path)
    assert scene.place(Cad(both, [STEP]), rows[:1]).pose_scores[0] > CONFIDENT
    assert scene.place(Cad(both, MESHES), rows).pose_scores[0] < CONFIDENT


@pytest.mark.parametrize("factor", [0.5, 2])
def test_the_camera_of_another_image_size_gives_no_pick_but_a_cropped_one_does(factor, cad, caplog):
    scene = heap(posed(STEP, (0, 0, 430), TILTED))
    other = resized(CAMERA, round(320 * factor), round(240 * factor))
    scene.frame = replace(scene.frame, camera=replace(other, width=320, height=240))
    assert np.isnan(scene.place(cad).picks.point_mm).all() and "K has its centre" in caplog.text
    cropped = heap(posed(STEP, (90, 70, 430), TILTED), camera=replace(CAMERA, cx=80, cy=60))
    assert np.isfinite(cropped.place(cad).picks.point_mm).all()


def test_the_camera_of_a_wider_image_gives_no_pick_without_a_pose(cad, caplog):
    scene = heap(posed(STEP, (0, 0, 430), TILTED))
    scene.frame = replace(scene.frame, camera=replace(CAMERA, cx=211.5))
    assert np.isnan(scene.place(cad, [(0, SHAFT, 0.9)]).picks.point_mm).all()
    assert "an image of 424 x" in caplog.text


def test_a_weak_detection_gets_a_pick_only_with_a_pose(cad):
    scene = heap(posed(STEP, (0, 0, 430), TILTED))
    for score, least, is_picked in ((0.2, 0.3, True), (0.2, 1, False), (0.5, 1, True)):
        picks = scene.place(cad, [(0, STEP, score)], min_pose_score=least).picks
        assert np.isfinite(picks.point_mm).all() == is_picked


def test_the_fit_settles_the_class_and_a_part_gets_one_pose_and_one_pick(cad):
    scene = heap(posed(LONGER_STEP, (0, 0, 430), TILTED))
    poses, scores, picks = scene.place(cad, [(0, STEP, 0.6), (0, LONGER_STEP, 0.3)])
    assert np.isnan(poses[0]).all() and scene.error(cad, 0, poses[1]) < 0.02
    assert scores[1] > CONFIDENT and picks.rank.tolist() == [1, 0]
    assert np.isnan(picks.point_mm[0]).all()


def test_a_piece_of_a_part_that_has_a_pose_gets_no_second_pick(cad):
    scene = heap(posed(STEP, (0, 0, 430), TILTED))
    scene.masks.append(scene.masks[0] & (np.arange(CAMERA.width) < CAMERA.cx))
    picks = scene.place(cad, [(0, STEP, 0.9), (1, SHAFT, 0.8)]).picks
    assert np.isfinite(picks.point_mm).all(axis=1).tolist() == [True, False]


def test_a_box_serves_where_the_detector_has_no_masks(cad):
    scene = heap(posed(STEP, (0, 0, 470), TILTED), holes=0.05)
    assert scene.error(cad, 0, scene.place(cad, with_masks=False).poses[0]) < 0.03


@pytest.mark.parametrize("factor", [0.1, 10])
def test_depth_in_another_unit_gives_nothing_and_a_warning(factor, cad, caplog):
    scene = heap(posed(STEP, (0, 0, 430), TILTED))
    poses, _, picks = scene.with_depth(scene.frame.depth_mm * factor).place(cad)
    assert np.isnan(poses).all() and np.isnan(picks.point_mm).all()
    assert "Check that the depth is in mm" in caplog.text


@pytest.mark.parametrize("with_masks", [True, False])
def test_senseless_masks_and_depths_raise_nothing_and_give_no_confident_pose(with_masks, cad):
    rng, frame = np.random.default_rng(0), heap().frame
    masks = np.zeros((7, *frame.depth_mm.shape), bool)
    masks[1, 5, 5] = masks[2, 100, 60:160] = masks[3] = masks[4, :40, :40] = True
    masks[5, 80:150, 80:150] = rng.random((70, 70)) < 0.1
    masks[6, 80:120:39, 80:150] = True
    corners = [(9, 9, 9, 9), (5, 5, 6, 6), (60, 100, 160, 101), (0, 0, 320, 240), (0, 0, 40, 40)]
    boxes = np.array([*corners, (80, 80, 150, 150), (80, 80, 150, 120)], np.float32)
    mask = masks.__getitem__ if with_masks else None
    found = Sightings(boxes, np.full(7, 0.9), np.array([STEP, SHAFT] * 4)[:7], mask)
    wild = rng.uniform(300, 600, frame.depth_mm.shape).astype(np.float32)
    for depth in frame.depth_mm, 0 * wild, 0 * wild + 400, wild, 0 * wild + 1e30:
        _, scores, picks = place_parts(cad, replace(frame, depth_mm=depth), found, PlacingOptions())
        assert (scores < CONFIDENT).all() and sorted(picks.rank) == list(range(7))
        assert np.isfinite(picks.score).all()
