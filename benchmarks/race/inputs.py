"""What every contestant is given: the same images, and the same briefly trained weights."""

import json
import shutil
import subprocess
from collections import Counter, defaultdict
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from runs import train

from d2necks.data.dataset import trainable
from d2necks.data.layout import load_dataset
from d2necks.engine.weights.from_mmdetection import convert
from d2necks.modeling.heads.anchors import padded_size

DETECTORS = {
    "retinanet": "RetinaNet",
    "atss": "ATSS",
    "faster_rcnn": "Faster R-CNN",
    "mask_rcnn": "Mask R-CNN",
}
TRAIN_IMAGES = 1200
HERE = Path(__file__).parent


def _padded(height: int, width: int) -> tuple[int, int]:
    scale = min(800 / min(height, width), 1333 / max(height, width))
    return padded_size([round(height * scale), round(width * scale)], 32)


@dataclass(frozen=True)
class Inputs:
    """Each is made once, in `folder`."""

    source: Path
    folder: Path
    mmdetection: Path | None
    """The Python of its environment."""
    from_scratch: bool

    def data(self) -> Path:
        """In COCO's layout. The images have one padded size, so a turn's work is the same in any order."""
        root = self.folder / "data"
        if (root / "annotations/instances_train2017.json").exists():
            return root
        dataset = load_dataset(self.source, masks=True)
        images = [split[i] for split in (dataset.train, dataset.val) for i in range(min(len(split), 50))]
        images = [image for image in images if trainable(image.objects).any()]
        ((size, _),) = Counter(_padded(x.height, x.width) for x in images).most_common(1)
        images = [image for image in images if _padded(image.height, image.width) == size]
        for name, count in (("val2017", len(images)), ("train2017", TRAIN_IMAGES)):
            for part in (name, "annotations"):
                (root / part).mkdir(parents=True, exist_ok=True)
            labels = defaultdict(list)
            for i in range(1, count + 1):
                x = images[i % len(images)]
                file = Path(shutil.copy(x.file, root / name / f"{i}{Path(x.file).suffix}")).name
                labels["images"].append({"id": i, "file_name": file, "height": x.height, "width": x.width})
                for (box, label, crowd, area), mask in zip(x.objects.tolist(), x.masks or (), strict=True):
                    labels["annotations"].append(
                        {"id": len(labels["annotations"]) + 1, "image_id": i, "category_id": label + 1}
                        | {"bbox": list(box), "iscrowd": int(crowd), "area": area}
                        | {"segmentation": json.loads(mask)}
                    )
            labels["categories"] = [{"id": i, "name": name} for i, name in enumerate(dataset.classes, 1)]
            (root / f"annotations/instances_{name}.json").write_text(json.dumps(labels))
        return root

    def ours(self, detector: str) -> Path:
        """A checkpoint, with `config.yaml`'s paper recipe apart from the optimiser and the crops."""
        run = self.folder / detector
        if not (run / "model_final.pth").exists():
            shutil.rmtree(run, ignore_errors=True)
            augmentations = "d2necks.data.augmentations"
            settings = {
                "data.root": self.data(),
                "data.augmentations": [
                    {"_target_": f"{augmentations}.Resize", "short": 800, "long": 1333, "min_short": 400},
                    {"_target_": f"{augmentations}.RandomWindow", "size": 384, "focus": 1.0},
                ],
                "train.batch_size": 1,
                "train.max_iter": 200,
                "train.eval_period": 0,
                "train.checkpoint_period": 0,
                "optimizer": {"_target_": "torch.optim.AdamW", "lr": 3e-4},
                "schedule.backbone_lr_factor": 0.1,
                "schedule.warmup_steps": 20,
                "schedule.clip_norm": 10.0,
            }
            if self.from_scratch:
                settings |= {"train.from_scratch": True, "model.backbone.bottom_up.norm": "BN"}
                settings |= {"model.backbone.bottom_up.freeze_at": 0}
            train(f"baselines/{detector}_R_50_1x.py", run, [f"{key}={x}" for key, x in settings.items()])
        return run / "model_final.pth"

    def for_detectron2(self, detector: str) -> Path:
        """The weights, and beside them a JSON of what its config needs."""
        file = self.folder / f"{detector}_detectron2.pth"
        if not file.exists():
            state = torch.load(self.ours(detector))
            weights, model = state["model"], state["config"]["model"]
            for name in weights:  # RetinaNet's 3 sizes and 3 shapes of anchor nest the other way round there.
                if name.startswith(("head.cls_score", "head.bbox_pred")):
                    weights[name] = weights[name].unflatten(0, (3, 3, -1)).transpose(0, 1).flatten(0, 2)
            about = model["pixel_mean"], model["pixel_std"], len(state["class_names"])
            file.with_suffix(".json").write_text(json.dumps(about))
            torch.save({"model": weights}, file)
        return file

    def for_mmdetection(self, detector: str) -> Path:
        """Our loader's renaming, run backwards: it is given each value's position in place of the value."""
        file = self.folder / f"{detector}_mmdetection.pth"
        if not file.exists():
            command = [str(self.mmdetection), HERE / "in_mmdetection.py", "describe", detector, self.data()]
            printed = subprocess.run(command, check=True, capture_output=True, text=True).stdout  # type: ignore[arg-type]
            shapes = json.loads(printed.splitlines()[-1])
            sizes = [int(np.prod(shape)) for shape in shapes.values()]

            def named(flat: torch.Tensor) -> dict[str, torch.Tensor]:
                return {name: x.view(shapes[name]) for name, x in zip(shapes, flat.split(sizes), strict=True)}

            own, values = torch.load(self.ours(detector))["model"], torch.zeros(sum(sizes))
            for name, positions in convert(named(torch.arange(sum(sizes)))).items():
                if not name.endswith("num_batches_tracked"):
                    values[positions] = own[name]
            torch.save({"state_dict": named(values), "meta": {}}, file)
        return file
