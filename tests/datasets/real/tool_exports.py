"""The plates, in the files that labelling tools export."""

import base64
from xml.sax.saxutils import escape, quoteattr

from tests.evaluation import plates
from tests.evaluation.plates import HEIGHT, NAMES, WIDTH, save_image, save_json


def save_text(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text, encoding="utf-8")
    return path


def save_photos(folder, shots, name="photo{}.png"):
    for index, shot in enumerate(shots):
        save_image(folder / name.format(index), shot.rgb, compress_level=1)


def voc_text(shot, name, database="Unknown", first=0, last=0, size=(WIDTH, HEIGHT)):
    objects = "".join(
        f"  <object>\n    <name>{escape(NAMES[obj_id])}</name>\n    <difficult>0</difficult>\n"
        f"    <bndbox><xmin>{x + first}</xmin><ymin>{y + first}</ymin>"
        f"<xmax>{x + w + last}</xmax><ymax>{y + h + last}</ymax></bndbox>\n  </object>\n"
        for obj_id, (x, y, w, h) in zip(shot.ids, shot.boxes, strict=True)
    )
    return (
        f"<annotation>\n  <filename>{name}</filename>\n"
        f"  <source><database>{database}</database></source>\n"
        f"  <size><width>{size[0]}</width><height>{size[1]}</height><depth>3</depth></size>\n"
        f"{objects}</annotation>\n"
    )


def write_voc(root, shots, images="JPEGImages", labels="Annotations", stem="photo", **style):
    save_photos(root / images, shots, stem + "{}.png")
    for index, shot in enumerate(shots):
        text = voc_text(shot, f"{stem}{index}.png", **style)
        save_text(root / labels / f"{stem}{index}.xml", text)
    return root


def cvat_text(images):
    """`images` has the attributes and the content of each."""
    labels = "".join(f"<label><name>{escape(name)}</name></label>" for name in NAMES.values())
    body = "".join(
        f'  <image id="{index}" {attributes} width="{WIDTH}" height="{HEIGHT}">\n{shapes}</image>\n'
        for index, (attributes, shapes) in enumerate(images)
    )
    return (
        '<?xml version="1.0" encoding="utf-8"?>\n<annotations>\n  <version>1.1</version>\n'
        f"  <meta><task><labels>{labels}</labels></task></meta>\n{body}</annotations>\n"
    )


def cvat_boxes(shot):
    return "".join(
        f'    <box label={quoteattr(NAMES[obj_id])} occluded="0" xtl="{x:.2f}" ytl="{y:.2f}" '
        f'xbr="{x + w:.2f}" ybr="{y + h:.2f}" z_order="0">\n    </box>\n'
        for obj_id, (x, y, w, h) in zip(shot.ids, shot.boxes, strict=True)
    )


def write_cvat(root, shots):
    save_photos(root / "images", shots)
    images = [(f'name="photo{k}.png"', cvat_boxes(shot)) for k, shot in enumerate(shots)]
    save_text(root / "annotations.xml", cvat_text(images))
    return root


def result(value, size=(WIDTH, HEIGHT), **fields):
    return {"original_width": size[0], "original_height": size[1], "value": value, **fields}


def rectangles(shot):
    return [
        {
            "x": 100 * x / WIDTH,
            "y": 100 * y / HEIGHT,
            "rotation": 0,
            "width": 100 * w / WIDTH,
            "height": 100 * h / HEIGHT,
            "rectanglelabels": [NAMES[obj_id]],
        }
        for obj_id, (x, y, w, h) in zip(shot.ids, shot.boxes, strict=True)
    ]


def task(image, results):
    annotation = {"id": 1, "result": results, "was_cancelled": False, "ground_truth": False}
    return {"id": 1, "annotations": [annotation], "data": {"image": image}, "predictions": []}


def write_label_studio(root, shots, url="/data/upload/3/8f3a01bc-photo{}.png", name="photo{}.png"):
    """The JSON export has no images: the user's own are put beside it."""
    save_photos(root / "Fotos", shots, name)
    tasks = [task(url.format(k), list(map(result, rectangles(s)))) for k, s in enumerate(shots)]
    save_json(root / "project-3.json", tasks)
    return root


def write_label_studio_min(root, shots):
    save_photos(root, shots)
    size = {"original_width": WIDTH, "original_height": HEIGHT}
    rows = [
        {"image": f"photo{k}.png", "label": [r | size for r in rectangles(s)], "annotation_id": 1}
        for k, s in enumerate(shots)
    ]
    save_json(root / "min.json", [*rows, {"image": "untouched.png", "annotation_id": None}])
    return root


def write_label_studio_yolo(root, shots):
    """Exported without images, with the user's own put into the empty folder."""
    plates.write_yolo(root, shots, names=None, split="")
    for index, file in enumerate(sorted((root / "labels").iterdir())):
        file.rename(file.with_name(f"8f3a01b{index}-{file.name}"))
    save_text(root / "classes.txt", "bolt\nnut\nwasher\n")
    save_json(root / "notes.json", {"categories": [{"id": 0, "name": "bolt"}], "info": {}})
    return root


def write_cvat_darknet(root, shots):
    plates.write_yolo(root, shots, names=None, split="")
    (root / "images").rename(root / "obj_train_data")
    for file in (root / "labels").iterdir():
        file.rename(root / "obj_train_data" / file.name)
    save_text(root / "obj.names", "bolt\nnut\nwasher")
    save_text(root / "train.txt", "data/obj_train_data/photo0.png\n")
    return root


def write_cvat_ultralytics(root, shots):
    for split, chosen in (("Validation", shots), ("train", plates.shoot(1, 9))):
        plates.write_yolo(root, chosen, names=None, split=split)
        lines = (f"data/images/{split}/photo{k}.png\n" for k in range(len(chosen)))
        save_text(root / f"{split}.txt", "".join(lines))
    keys = "Validation: Validation.txt\ntrain: train.txt\npath: .\n"
    return save_text(root / "data.yaml", keys + "names:\n  0: bolt\n  1: nut\n  2: washer\n")


def write_roboflow_coco(root, shots):
    for split, chosen in (("valid", shots), ("train", plates.shoot(1, 9))):

        def change(content):
            for category in content["categories"]:
                category["supercategory"] = "parts"
            content["categories"].insert(0, {"id": 0, "name": "parts", "supercategory": "none"})

        file = plates.edit_json(
            plates.write_coco(root / split, chosen) / "annotations.json", change
        )
        file.rename(file.with_name("_annotations.coco.json"))
        for image in (root / split / "images").iterdir():
            image.rename(root / split / image.name)
    return root


def write_cvat_coco(root, shots):
    def change(content):
        for entry in content["annotations"]:
            entry |= {"iscrowd": 1, "attributes": {"occluded": False}}

    file = plates.edit_json(plates.write_coco(root, shots, masks=True) / "annotations.json", change)
    (root / "images").rename(root / "default")
    for name in ("images", "annotations"):
        (root / name).mkdir()
    (root / "default").rename(root / "images/default")
    file.rename(root / "annotations/instances_default.json")
    return root


def labelme_shape(label, kind, points, **fields):
    return {"label": label, "points": points, "group_id": None, "shape_type": kind, **fields}


def save_labelme(file, shapes, image="photo0.png", data=None):
    content = {"version": "5.4.1", "flags": {}, "shapes": shapes, "imagePath": image}
    content["imageData"] = data and base64.b64encode(data).decode()
    return save_json(file, content | {"imageHeight": HEIGHT, "imageWidth": WIDTH})


def write_labelme(root, shots, images="", labels="", written="photo{}.png", embedded=False):
    """Each rectangle was dragged from its lower right. Embedded images have no file."""
    save_photos(root / images, shots)
    for index, shot in enumerate(shots):
        shapes = [
            labelme_shape(NAMES[obj_id], "rectangle", [[x + w, y + h], [x, y]])
            for obj_id, (x, y, w, h) in zip(shot.ids, shot.boxes, strict=True)
        ]
        image = root / images / f"photo{index}.png"
        data = image.read_bytes() if embedded else None
        save_labelme(root / labels / f"photo{index}.json", shapes, written.format(index), data)
        if embedded:
            image.unlink()
    return root
