"""Trains ATSS with FPN here and in MMDetection, with the same settings, and compares their val AP.

Each side uses its own first weights, training loop and evaluator. Ours trains with its own loader, and again
on MMDetection's batches, which take 1.6 GB for each seed. Finished runs are kept.
"""

import argparse
import json
import subprocess
from pathlib import Path
from statistics import fmean
from typing import Any

import torch
from runs import last_metrics, print_table, train
from safetensors.torch import load_file

from d2necks.engine.weights import locate
from d2necks.evaluation.intervals import paired_difference

CONFIG, BACKBONE = "quick/fpn_atss_R_18.py", "timm/resnet18.a1_in1k"
SETTINGS = {
    **{"channels": 64, "convs": 2, "anchor_scale": 4},
    **{"long": 448, "shorts": (208, 401, 32), "window": 224, "batch_size": 8, "epochs": 24},
    **{"lr": 1e-3, "weight_decay": 0.05, "warmup_steps": 100, "clip_norm": 10.0},
}
"""The quick model, with a recipe that both libraries have."""


def overrides(given: dict[str, Any]) -> list[str]:
    least, end, step = given["shorts"]
    resize = {"short": end - 1, "long": given["long"], "min_short": least, "step": step}
    keys = {
        **{
            f"data.{split}_{x}": given[f"{split}_{x}"]
            for split in ("train", "val")
            for x in ("json", "images")
        },
        "data.root": Path(given["train_json"]).parent,
        "data.augmentations": [
            {"_target_": "d2necks.data.augmentations.Resize"} | resize,
            {"_target_": "d2necks.data.augmentations.RandomWindow", "size": given["window"]},
            {"_target_": "detectron2.data.transforms.RandomFlip"},
        ],
        "data.min_visible": 0.0,
        "data.class_balance": 0.0,
        "data.batch_by_shape": True,
        "data.test_size": [given["long"]] * 2,
        "model.backbone.necks.0.out_channels": given["channels"],
        **{f"model.head.{key}": given[key] for key in ("convs", "anchor_scale")},
        "model.head.box_loss_weight": 2.0,
        "model.max_detections": 100,
        "optimizer": {"_target_": "torch.optim.AdamW"} | {key: given[key] for key in ("lr", "weight_decay")},
        **{f"schedule.{key}": given[key] for key in ("warmup_steps", "clip_norm")},
        "schedule.decay_vectors": True,
        **{f"train.{key}": given[key] for key in ("batch_size", "epochs", "seed")},
        "train.init_checkpoint": BACKBONE,
        "train.eval_period": 0,
        "train.precision": "fp32",
    }
    return [f"{key}={value}" for key, value in keys.items()]


def ours(given: dict[str, Any], run: Path) -> dict[str, float]:
    return train(CONFIG, run, [*overrides(given), "--resume"])


def ours_on(batches: Path, given: dict[str, Any], run: Path) -> dict[str, float]:
    script = Path(__file__).with_name("parity_on_their_batches.py")
    return train(CONFIG, run, [*overrides(given), "--resume"], [str(script), str(batches)])


def theirs(given: dict[str, Any], run: Path, python: Path) -> dict[str, float]:
    if not (run / "metrics.json").exists():
        run.mkdir(parents=True, exist_ok=True)
        torch.save(load_file(locate(BACKBONE)), run / "start.pth")
        settings = json.dumps(given | {"output": str(run), "weights": str(run / "start.pth")})
        subprocess.run([python, Path(__file__).with_name("parity_in_mmdetection.py"), settings], check=True)
    return last_metrics(run)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    for split in ("train", "val"):
        parser.add_argument(f"--{split}", nargs=2, type=Path, required=True, metavar=("JSON", "IMAGES"))
    parser.add_argument(
        "--mmdetection", type=Path, required=True, metavar="PYTHON", help="of its environment"
    )
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2])
    parser.add_argument("--output", type=Path, default=Path("output/parity"))
    args = parser.parse_args()
    given: dict[str, Any] = dict(SETTINGS)
    for split in ("train", "val"):
        given[f"{split}_json"], given[f"{split}_images"] = (str(x.resolve()) for x in getattr(args, split))
    given["classes"] = [x["name"] for x in json.loads(args.train[0].read_bytes())["categories"]]

    peer, fed, own = [], [], []
    for seed in args.seeds:
        seeded, their_run = given | {"seed": seed}, args.output / f"mmdetection_{seed}"
        peer.append(theirs(seeded, their_run, args.mmdetection)["bbox/AP"])
        fed.append(ours_on(their_run, seeded, args.output / f"their_batches_{seed}")["bbox/AP"])
        own.append(ours(seeded, args.output / f"d2necks_{seed}")["bbox/AP"])
    sides = {"MMDetection": peer, "d2necks, on its batches": fed, "d2necks": own}
    rows = [[name, *(f"{x:.1f}" for x in (*scores, fmean(scores)))] for name, scores in sides.items()]
    print_table(["Box AP", *(f"Seed {seed}" for seed in args.seeds), "Mean"], rows)
    print(paired_difference(fed, peer), paired_difference(own, peer), sep="\n")


if __name__ == "__main__":
    main()
