import numpy as np
import pytest
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

from simreal_gen.datasets.real.image_set import make_labels, open_image_set
from simreal_gen.datasets.real.masks import from_pixels
from simreal_gen.evaluation.ap import bootstrap_ap, box_ap, mask_ap, match, summarize
from simreal_gen.evaluation.detections import Detections

SIDE = 256


class BopEval(COCOeval):
    """pycocotools with the `ignore` flag that it overwrites put back, as in BOP's fork."""

    def _prepare(self):
        super()._prepare()
        for entries in self._gts.values():
            for entry in entries:
                entry["ignore"] = entry["hidden"] or entry["iscrowd"]


def blob(box):
    y, x = np.ogrid[:SIDE, :SIDE]
    radii = np.maximum(box[2:], 1) / 2
    return from_pixels(
        ((x - box[0]) / radii[0] - 1) ** 2 + ((y - box[1]) / radii[1] - 1) ** 2 < 1.2
    )


def random_case(seed, with_masks=False):
    """Crowded images with ties in score and overlap, crowds, hidden parts and empty images."""
    rng = np.random.default_rng(seed)
    labels, detections = [], []
    for image in range(6):
        count = rng.integers(4 if image == 0 else 0, 12)
        boxes = np.hstack(
            [rng.integers(0, 9, (count, 2)) * 8, rng.choice([12, 32, 40, 96, 120], (count, 2))]
        )
        ids = rng.integers(1, 4, count)
        labels.append(
            make_labels(boxes, ids, crowd=rng.random(count) < 0.1, ignore=rng.random(count) < 0.15)
        )
        copies = rng.integers(0, count, rng.integers(0, 30)) if count else np.zeros(0, int)
        shifts = rng.integers(-5, 6, (len(copies), 4)) * rng.integers(0, 3, (len(copies), 1))
        found = np.vstack([boxes[copies] + shifts, rng.uniform(1, 120, (3, 4))])
        wrong = rng.integers(1, 5, len(found))
        found_ids = np.where(rng.random(len(found)) < 0.2, wrong, np.append(ids[copies], [1, 2, 3]))
        masks = [blob(box) for box in found] if with_masks else None
        detections.append(Detections(found, rng.random(len(found)).round(1), found_ids, masks))
    return labels, detections


def pycocotools_scores(labels, detections, kind, cap=100):
    truth = COCO()
    parts = [(image, one, k) for image, one in enumerate(labels) for k in range(len(one))]
    truth.dataset = {
        "images": [{"id": i, "width": SIDE, "height": SIDE} for i in range(len(labels))],
        "categories": [{"id": i} for i in range(1, 20)],
        "annotations": [
            {
                "id": number,
                "image_id": image,
                "category_id": int(one.obj_ids[k]),
                "bbox": one.boxes[k].tolist(),
                "area": one.areas[k],
                "iscrowd": int(one.crowd[k]),
                "hidden": bool(one.ignore[k]),
                "segmentation": blob(one.boxes[k]) if kind == "segm" else [],
            }
            for number, (image, one, k) in enumerate(parts, 1)
        ],
    }
    truth.createIndex()
    results = [
        {
            "image_id": image,
            "category_id": int(one.obj_ids[k]),
            "bbox": one.boxes[k].tolist(),
            "score": one.scores[k],
        }
        | ({"segmentation": one.masks[k]} if one.masks else {})
        for image, one in enumerate(detections)
        for k in range(len(one))
    ]
    judge = BopEval(truth, truth.loadRes(results), kind)
    judge.params.maxDets = [cap]
    judge.evaluate()
    judge.accumulate()
    return judge.eval["precision"][..., 0], judge.eval["recall"][..., 0]


def assert_agree(ours, precision, recall):
    def mean(values):
        return values[values > -1].mean() if (values > -1).any() else None

    expected = [mean(precision[t, ..., 0]) for t in (slice(None), 0, 5)]
    expected += [mean(precision[..., size]) for size in (1, 2, 3)] + [mean(recall[..., 0])]
    got = [ours.ap, ours.ap50, ours.ap75, ours.ap_small, ours.ap_medium, ours.ap_large, ours.ar]
    assert got == pytest.approx(expected, abs=1e-12)
    for obj_id, one in ours.per_class.items():
        assert one.ap == pytest.approx(mean(precision[:, :, obj_id - 1, 0]), abs=1e-12)


@pytest.mark.parametrize("seed", range(24))
def test_box_scores_equal_pycocotools(seed):
    labels, detections = random_case(seed)
    cap = 100 if seed % 2 else 4
    assert_agree(
        box_ap(labels, detections, cap), *pycocotools_scores(labels, detections, "bbox", cap)
    )


@pytest.mark.parametrize("seed", range(6))
def test_mask_scores_equal_pycocotools(seed):
    labels, detections = random_case(seed, with_masks=True)
    ours = mask_ap(labels, detections, lambda image: [blob(box) for box in labels[image].boxes])
    assert_agree(ours, *pycocotools_scores(labels, detections, "segm"))
    assert ours.ap > 0


def test_scores_on_real_labels_equal_pycocotools(real_data):
    labels = open_image_set(real_data / "lmo", labels=True).labels
    rng = np.random.default_rng(0)
    detections = [
        Detections(
            np.abs(one.boxes + rng.normal(0, 4, one.boxes.shape)), rng.random(len(one)), one.obj_ids
        )
        for one in labels
    ]
    ours = box_ap(labels, detections)
    assert 0.2 < ours.ap < 0.8
    assert_agree(ours, *pycocotools_scores(labels, detections, "bbox"))


def perfect(labels):
    return Detections(labels.boxes, np.ones(len(labels)), labels.obj_ids)


def test_finding_or_missing_a_hidden_part_leaves_ap_unchanged():
    boxes = [[0, 0, 20, 20], [40, 0, 20, 20], [80, 0, 20, 20]]
    labels = make_labels(boxes, [1, 1, 1], visib_fract=[0.09, 1, 0.1])
    scores = [box_ap([labels], [perfect(labels).select(np.array(k))]).ap for k in ([1], [0, 1])]
    assert scores == [pytest.approx(51 / 101)] * 2


def test_bootstrap_equals_scoring_the_redrawn_images():
    labels, detections = random_case(3)
    rng = np.random.default_rng(0)
    detections = [Detections(d.boxes, rng.random(len(d)), d.obj_ids) for d in detections]
    groups = [7, 7, 8, 8, 9, 9]
    draws = bootstrap_ap(match(labels, detections), groups, 10, np.random.default_rng(1))
    rng = np.random.default_rng(1)
    for ap, ap50 in draws:
        picks = [2 * group + view for group in rng.integers(3, size=3) for view in (0, 1)]
        again = summarize(match([labels[i] for i in picks], [detections[i] for i in picks]))
        assert (ap, ap50) == pytest.approx((again.ap, again.ap50))
    assert len(draws) == 10 and draws[:, 0].std() > 0
