"""Semantic label maps, as COCO-Stuff has them: for each image, a PNG of its name whose values are classes."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
from PIL import Image

from d2necks.data.dataset import LabelledImage, Split
from d2necks.errors import UserError, some

UNLABELLED = 255


@dataclass(frozen=True)
class SemanticMaps:
    folder: Path
    classes: int

    def _file(self, image: str) -> Path:
        return self.folder / f"{Path(image).stem}.png"

    def check(self, split: Split) -> None:
        if missing := [file.name for file in map(self._file, split.files.tolist()) if not file.is_file()]:
            raise UserError(
                f"HTC's semantic branch needs a label map for each training image, and {self.folder} lacks "
                f"{some(missing)}. Set data.semantic_maps to their folder, or drop the branch with "
                "model.roi_heads.semantic_classes=0."
            )

    def read(self, labelled: LabelledImage) -> np.ndarray:
        file = self._file(labelled.file)
        try:
            with Image.open(file) as image:
                labels = np.array(image)
        except OSError as error:
            raise UserError(f"cannot read the label map {file}: {error}.") from error
        if labels.shape != (labelled.height, labelled.width) or labels.dtype != np.uint8:
            raise UserError(f"the label map {file} must have one 8-bit channel, and its image's size.")
        if ((labels >= self.classes) & (labels != UNLABELLED)).any():
            raise UserError(f"the label map {file} must hold classes below {self.classes}, or {UNLABELLED}.")
        return labels
