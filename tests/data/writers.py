"""A random data set, written in each tool's layout: cleanly, or as people's computers and editors save it."""

import json
from dataclasses import dataclass
from pathlib import Path
from xml.sax.saxutils import escape

import numpy as np
from PIL import ExifTags, Image

from d2necks.evaluation import pictures

CLASSES = ["ant", "bee & wasp", "crème"]


@dataclass
class Photo:
    name: str
    width: int
    height: int
    objects: list
    """(class index, x, y, width, height)"""


class Writer:
    """Each oddity is drawn afresh each time that it could occur."""

    def __init__(self, root, seed, odd):
        self.root, self.random, self.odd = Path(root), np.random.default_rng(seed), odd
        draw = np.random.default_rng(seed).integers
        self.splits = {"train": [], "val": []}
        for split, photos in self.splits.items():
            for index in range(4):
                width, height = draw(40, 90, 2).tolist()
                # The first image has every class, and the last is background.
                labels = [range(3), draw(3, size=2), draw(3, size=1), []][index]
                objects = [(int(c), *draw(0, 19, 2).tolist(), *draw(2, 20, 2).tolist()) for c in labels]
                photos.append(Photo(f"{split} é.{index}", width, height, objects))

    def maybe(self):
        return self.odd and self.random.random() < 0.4

    def text(self, path, text):
        text = text + "\n\n" if self.maybe() else text.rstrip("\n") if self.maybe() else text
        text = text.replace("\n", "\r\n") if self.maybe() else text
        file = self.root / path
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_bytes(text.encode("utf-8-sig" if self.maybe() else "utf-8"))
        if self.maybe():
            file.with_name(f"._{file.name}").write_bytes(b"\0\5\26\7")

    def image(self, folder, photo):
        """Returns the name that a label file would have for it."""
        pixels = self.random.integers(256, size=(photo.height, photo.width, 3), dtype=np.uint8)
        image, exif, suffix = Image.fromarray(pixels), Image.Exif(), "jpg"
        if self.maybe():
            image, exif[ExifTags.Base.Orientation] = image.rotate(90, expand=True), 6
        elif self.maybe():
            image, suffix = image.convert(self.random.choice(["L", "P", "RGBA", "LA", "1"])), "png"
        name = f"{photo.name}.{suffix}"
        stored = name.replace("é", "e\u0301") if self.maybe() else name
        file = self.root / folder / (stored.replace(suffix, suffix.upper()) if self.maybe() else stored)
        file.parent.mkdir(parents=True, exist_ok=True)
        image.save(file, exif=exif)
        return name

    def elsewhere(self, name):
        forms = ["C:\\Users\\a\\set\\{}", "/home/a/{}", "..\\..\\upload\\1\\{}", "./{}"]
        return self.random.choice(forms).format(name) if self.maybe() else name

    def coco(self, path, folder, photos, prefix="", first_category=None):
        start = int(self.random.choice([0, 7])) if self.odd else 1
        ids = [1, 2, 3] if first_category else [start, start + 2, start + 5]
        categories = [
            {"id": i, "name": name, "supercategory": "insects"} for i, name in zip(ids, CLASSES, strict=True)
        ]
        categories += [{"id": 0, "name": first_category}] if first_category else []
        categories = categories[::-1] * 2 if self.maybe() else categories
        images, annotations = [], []
        for number, photo in enumerate(photos, start):
            name = self.elsewhere(prefix + self.image(folder, photo))
            size = {} if self.maybe() else {"width": photo.width, "height": photo.height}
            images.append({"id": number, "file_name": name, **size})
            for label, x, y, w, h in photo.objects:
                polygon = [x, y, x + w, y, x + w, y + h, x, y + h]
                annotation = {
                    "image_id": str(number) if self.maybe() else number,
                    "category_id": str(ids[label]) if self.maybe() else ids[label],
                    "segmentation": polygon if self.maybe() else [polygon],
                }
                optional = {"id": len(annotations), "area": w * h, "iscrowd": 0, "bbox": [x, y, w, h]}
                annotations.append(
                    annotation | {key: value for key, value in optional.items() if not self.maybe()}
                )
        content = {"annotations": annotations, "images": images, "categories": categories}
        content |= {"info": {"score": float("nan")}} if self.maybe() else {}
        self.text(path, json.dumps(content, indent="\t" if self.maybe() else None, ensure_ascii=self.maybe()))

    def yolo(self, images, labels, photos, polygons=False):
        names = []
        for photo in photos:
            names.append(self.image(images, photo))
            lines = []
            for label, x, y, w, h in photo.objects:
                points = (
                    [x, y, x + w, y, x + w, y + h, x, y + h] if polygons else [x + w / 2, y + h / 2, w, h]
                )
                shares = np.reshape(points, (-1, 2)) / (photo.width, photo.height)
                words = [f"{label}.0" if self.maybe() else str(label), *(f"{v:.9e}" for v in shares.flat)]
                lines.append(("\t" if self.maybe() else " ").join(words) + (" \n" if self.maybe() else ""))
            self.text(f"{labels}/{photo.name}.{'TXT' if self.maybe() else 'txt'}", "\n".join(lines) + "\n")
        return names

    def voc(self, images, labels, photos, first_pixel=0):
        for photo in photos:
            name = self.image(images, photo)
            size = (0, 0) if self.maybe() else (photo.width, photo.height)
            lines = [
                '<?xml version="1.0" encoding="utf-8"?>\n<annotation>' if self.maybe() else "<annotation>",
                f"<filename>{'renamed.jpg' if self.maybe() else self.elsewhere(name)}</filename>",
                f"<source><database>{'The VOC2007 Database' if first_pixel else ''}</database></source>",
                "" if self.maybe() else "<size><width>{}</width><height>{}</height></size>".format(*size),
            ]
            for label, x, y, w, h in photo.objects:
                corners = {"xmin": x + first_pixel, "xmax": x + w, "ymin": y + first_pixel, "ymax": y + h}
                box = "".join(f"<{k}>{f' {v}.00 ' if self.maybe() else v}</{k}>" for k, v in corners.items())
                part = "<part><name>leg</name><bndbox><xmin>1</xmin></bndbox></part>" if self.maybe() else ""
                lines.append(
                    f"<object>{part}<name>{escape(CLASSES[label])}</name><bndbox>{box}</bndbox></object>"
                )
            self.text(
                f"{labels}/{photo.name}.{'XML' if self.maybe() else 'xml'}",
                "\n".join([*lines, "</annotation>\n"]),
            )

    def each(self):
        return self.splits.items()

    def both(self):
        return [*self.splits["train"], *self.splits["val"]]


def coco_own(w):
    for split, photos in w.each():
        w.coco(f"annotations/instances_{split}2017.json", f"{split}2017", photos)
        w.text(f"annotations/captions_{split}2017.json", "{}")


def coco_roboflow(w):
    for split, photos in zip(("train", "valid", "test"), (*w.splits.values(), w.both()), strict=True):
        w.coco(f"{split}/_annotations.coco.json", split, photos, first_category="insects")


def coco_cvat(w):
    for split, photos in zip(("Train", "Validation"), w.splits.values(), strict=True):
        w.coco(f"annotations/instances_{split}.json", f"images/{split}", photos)


def coco_cvat_one_split(w):
    w.coco("annotations/instances_default.json", "images/default", w.both())


def coco_label_studio(w):
    w.coco("result.json", "images", w.both(), prefix="images\\")


def coco_mediapipe(w):
    for split, photos in zip(("train", "validation"), w.splits.values(), strict=True):
        w.coco(f"{split}/labels.json", f"{split}/images", photos, first_category="background")


def coco_beside_its_images(w):
    w.coco("export.JSON", ".", w.both())
    w.text("settings.json", '{"zoom": 2}')


def yolo_ultralytics(w, polygons=False):
    for split, photos in w.each():
        w.yolo(f"images/{split}", f"{'Labels' if w.odd else 'labels'}/{split}", photos, polygons)
    names = "".join(f"\n{chr(9) if w.odd else '  '}{i}: {name}" for i, name in enumerate(CLASSES))
    w.text(
        "data.yaml",
        f"path: {w.elsewhere('set')}\nTrain: images/train\nValidation: Images\\val\nnames:{names}\n",
    )


def yolo_polygons(w):
    yolo_ultralytics(w, polygons=True)


def yolo_lists(w):
    for split, photos in w.each():
        w.text(
            f"{split}.txt", "\n".join(w.elsewhere(f"images/{n}") for n in w.yolo("images", "labels", photos))
        )
    w.text("insects.yml", f"train: train.txt\nval: val.txt\nnames: {CLASSES}\n")


def yolo_cvat(w):
    for split, photos in w.each():
        w.yolo(f"obj_{split}_data", f"obj_{split}_data", photos)
    w.text("obj.names", "\n".join(CLASSES))


def yolo_darknet(w):
    for split, photos in [*w.each(), ("test", [Photo("test", 40, 40, [])])]:
        names = w.yolo("obj", "obj", photos)
        w.text(f"{split.replace('val', 'valid')}.txt", "\n".join(f"data/obj/{name}" for name in names))
    w.text("obj.names", "\n".join(CLASSES))


def yolo_among_strays(w):
    for split, photos in [*w.each(), ("test", w.both())]:
        w.yolo(f"training_data/{split}/images", f"training_data/{split}/labels", photos)
    w.text("classes.txt", "\n".join(CLASSES))
    w.text("compose.yml", "a: 1\n---\nb: 2")
    w.text("report.json", '{"images": 3}')
    w.text("training_data/train/images/a.jpg.aux.xml", "<PAMDataset/>")
    pictures.save(Image.new("RGB", (40, 40)), w.root / "found/a.jpg")


def coco_in_an_archive_s_folder(w):
    for split, photos in w.each():
        w.coco(f"export/{split}/labels.json", f"export/{split}", photos)


def voc_cvat(w):
    for split, photos in [*w.each(), ("test", [Photo("test", 40, 40, [])])]:
        w.voc("JPEGImages/camera", "Annotations/camera", photos)
        w.text(f"ImageSets/Main/{split.title()}.txt", "".join(f"camera/{photo.name}\n" for photo in photos))


def yolo_label_studio(w):
    w.yolo("images", "labels", w.both())
    w.text("classes.txt", "\n".join(CLASSES) + "\n")
    w.text("notes.json", '{"categories": []}')


def voc_devkit(w):
    w.voc("VOC2007/JPEGImages", "VOC2007/Annotations", w.both(), first_pixel=1)
    for split, photos in [*w.each(), ("trainval", w.both())]:
        w.text(f"VOC2007/ImageSets/Main/{split}.txt", "".join(f"{photo.name}\n" for photo in photos))
    w.image("VOC2007/SegmentationClass", w.both()[0])


def voc_roboflow(w):
    for split, photos in zip(("train", "valid"), w.splits.values(), strict=True):
        w.voc(split, split, photos)


def voc_two_folders(w):
    w.voc("images", "annotations", w.both())


def named_yolo(w):
    for (_, photos), place in zip(w.each(), "ab", strict=True):
        w.yolo(f"{place}/photos", f"{place}/boxes", photos)
    folders = {
        f"{s}_{key}": f"{p}/{f}"
        for s, p in (("train", "a"), ("val", "b"))
        for key, f in (("images", "photos"), ("labels", "boxes"))
    }
    return folders | {"class_names": CLASSES}


def named_voc(w):
    for (_, photos), place in zip(w.each(), "ab", strict=True):
        w.voc("photos", place, photos)
    return {"train_labels": "a", "val_labels": "b", "train_images": "photos", "val_images": "photos"}


def named_coco(w):
    for (_, photos), place in zip(w.each(), "ab", strict=True):
        w.coco(f"{place}.json", f"{place}{place}", photos)
    return {"train_json": "a.json", "val_json": "b.json", "train_images": "aa", "val_images": "bb"}


LAYOUTS = [
    value for name, value in list(vars().items()) if name.startswith(("coco_", "yolo_", "voc_", "named_"))
]
