"""Stock Detectron2's side, at its zoo's defaults but for the model's and the recipe's conventions.

The arguments are JOB DETECTOR DATA WEIGHTS [BATCH_SIZE]. On a GPU it uses mixed precision.
"""

import json
import sys
import tempfile
from itertools import cycle
from pathlib import Path

import detectron2
import torch
from detectron2.config import CfgNode, get_cfg
from detectron2.data.datasets import register_coco_instances
from detectron2.data.detection_utils import read_image
from detectron2.engine import CallbackHook, DefaultPredictor, DefaultTrainer
from detectron2.evaluation.coco_evaluation import instances_to_coco_json
from detectron2.utils.visualizer import Visualizer

CONFIGS = {
    "retinanet": "COCO-Detection/retinanet",
    "faster_rcnn": "COCO-Detection/faster_rcnn",
    "mask_rcnn": "COCO-InstanceSegmentation/mask_rcnn",
}
PACKAGE = Path(detectron2.__file__).parent
ZOO = next(
    folder for folder in (PACKAGE / "model_zoo/configs", PACKAGE.parent / "configs") if folder.is_dir()
)
"""Where it is installed, or else where a checkout has it."""
CUDA = torch.cuda.is_available()


def configure(detector: str, data: str, weights: str, batch_size: int, output: str) -> CfgNode:
    register_coco_instances("own", {}, f"{data}/annotations/instances_train2017.json", f"{data}/train2017")
    config = get_cfg()
    config.merge_from_file(str(ZOO / f"{CONFIGS[detector]}_R_50_FPN_1x.yaml"))
    mean, std, classes = json.loads(Path(weights).with_suffix(".json").read_text())
    settings = {
        "DATASETS.TRAIN": ("own",),
        "DATASETS.TEST": ("own",),
        "INPUT.FORMAT": "RGB",
        "INPUT.MIN_SIZE_TRAIN": (800,),
        "MODEL.DEVICE": "cuda" if CUDA else "cpu",
        "MODEL.WEIGHTS": weights,
        "MODEL.PIXEL_MEAN": mean,
        "MODEL.PIXEL_STD": std,
        "MODEL.RESNETS.STRIDE_IN_1X1": False,
        "MODEL.RETINANET.NUM_CLASSES": classes,
        "MODEL.ROI_HEADS.NUM_CLASSES": classes,
        "SOLVER.IMS_PER_BATCH": batch_size,
        "SOLVER.AMP.ENABLED": CUDA,
        "OUTPUT_DIR": output,
    }
    config.merge_from_list([part for pair in settings.items() for part in pair])
    return config


def main(job: str, detector: str, data: str, weights: str, batch_size: str = "2") -> None:
    output = tempfile.mkdtemp(dir=Path(weights).parent, prefix="run_")
    config, files = (
        configure(detector, data, weights, int(batch_size), output),
        sorted(Path(data).glob("val2017/*")),
    )
    if job == "train":
        trainer = DefaultTrainer(config)
        trainer.resume_or_load(resume=False)
        trainer.register_hooks([CallbackHook(after_step=lambda _: print("turn"))])
        trainer.train()
    elif job == "load":
        for _ in DefaultTrainer.build_train_loader(config):
            print("turn")
    else:
        predictor, records = DefaultPredictor(config), []
        for file in cycle(files) if job == "detect" else files:
            image = read_image(str(file), "BGR")
            with torch.autocast("cuda", enabled=CUDA):
                found = predictor(image)["instances"].to("cpu")
            print("turn", len(found))
            if job == "predict":
                records += instances_to_coco_json(found, 0)
                drawn = Visualizer(image[..., ::-1]).draw_instance_predictions(found[found.scores > 0.3])
                drawn.save(f"{output}/{file.name}")
        Path(output, "predictions.json").write_text(json.dumps(records))


if __name__ == "__main__":
    main(*sys.argv[1:])
