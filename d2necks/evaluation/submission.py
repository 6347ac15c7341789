"""Results as COCO's evaluation servers take them: for boxes and for masks, a zip of one JSON file."""

from collections.abc import Sequence
from pathlib import Path
from zipfile import ZIP_DEFLATED, ZipFile

import msgspec

from d2necks.data.dataset import Dataset
from d2necks.evaluation.detections import Detections
from d2necks.output import make_folder, replacing


def write_submission(folder: Path, name: str, dataset: Dataset, found: Sequence[Detections]) -> list[Path]:
    """`name` is the split's and the method's, as in 'test-dev2017_msba'."""
    stem = f"detections_{name}_results"
    fields = {"bbox": "bbox"} | ({} if found[0].masks is None else {"segm": "segmentation"})
    files = [folder / task / f"{stem}.zip" for task in fields]
    for file, field in zip(files, fields.values(), strict=True):
        # With a box beside a mask, the server would size the object by the box.
        records = [
            {key: record[key] for key in ("image_id", "category_id", field, "score")}
            for image_id, detections in zip(dataset.val.ids.tolist(), found, strict=True)
            for record in detections.records(image_id, dataset.category_ids)
        ]
        for record in records:
            record["score"] = round(record["score"], 5)
            if field == "bbox":
                record["bbox"] = [round(value, 2) for value in record["bbox"]]
        make_folder(file.parent)
        with replacing(file) as stream, ZipFile(stream, "w", ZIP_DEFLATED) as archive:
            archive.writestr(f"{stem}.json", msgspec.json.encode(records))
    return files
