"""From `train.init_checkpoint` to `Weights`: finding the file, and telling whose it is."""

import hashlib
import re
import shutil
from http.client import HTTPException
from pathlib import Path, PurePosixPath
from urllib.parse import urlsplit
from urllib.request import urlopen

import torch
from torch import Tensor
from tqdm import tqdm

from d2necks.engine.checkpoint import Checkpoint, find_checkpoint
from d2necks.engine.overrides import lookup
from d2necks.engine.tensor_files import read_tensors
from d2necks.engine.weights import conventions
from d2necks.engine.weights.conventions import STYLES, Weights
from d2necks.engine.weights.from_detectron2 import from_detectron2
from d2necks.engine.weights.from_mmdetection import from_mmdetection
from d2necks.errors import UserError
from d2necks.output import make_folder, replacing

_TIMM_NAME = re.compile(r"(timm/)?(\w+\.(?!(pth?|pkl|bin|ckpt|safetensors)$)\w+)|timm/(\w+)")
_ZOO = "https://dl.fbaipublicfiles.com/detectron2/"


def is_timm_name(source: str) -> bool:
    return bool(_TIMM_NAME.fullmatch(source)) and not Path(source).exists()


def locate(source: str) -> Path:
    """The file of a timm name, a URL, a path or a run folder. Downloads are made once."""
    if is_timm_name(source):
        return _from_hub(source.removeprefix("timm/"))
    url = re.sub("^detectron2://", _ZOO, source)
    return _download(url) if url.startswith(("http://", "https://")) else find_checkpoint(source)


def _from_hub(name: str) -> Path:
    from huggingface_hub import hf_hub_download, try_to_load_from_cache

    if "." not in name:
        from timm.models import get_pretrained_cfg

        default = get_pretrained_cfg(name)
        name = f"{name}.{default.tag}" if default and default.tag else name
    where = f"timm/{name}", "model.safetensors"
    cached = try_to_load_from_cache(*where)
    try:
        return Path(cached if isinstance(cached, str) else hf_hub_download(*where))
    except Exception as error:  # The hub's client raises its own errors and those of its HTTP library.
        raise UserError(
            f"train.init_checkpoint: {name} is not a file, and downloading timm/{name} from Hugging Face "
            f"failed ({type(error).__name__}). Check the name and the network, or give a local file."
        ) from error


def _download(url: str) -> Path:
    """Each URL has a folder of its own, as many files are called model_final.pth."""
    folder = Path(torch.hub.get_dir(), "d2necks", hashlib.sha256(url.encode()).hexdigest()[:16])
    try:
        file = folder / (PurePosixPath(urlsplit(url).path).name or "weights")
        if file.is_file():
            return file
        with urlopen(url, timeout=60) as response:
            if response.headers.get_content_type() == "text/html":
                raise UserError(f"{url} is a web page, not a file of weights.")
            make_folder(folder)
            progress = tqdm.wrapattr(response, "read", response.length, desc=file.name, disable=None)
            with replacing(file) as stream, progress as source:
                try:
                    shutil.copyfileobj(source, stream)
                except OSError as error:
                    raise HTTPException(error) from error
                if response.length:
                    raise HTTPException("the connection ended early")
    except UserError:
        raise
    except (OSError, HTTPException, ValueError) as error:
        raise UserError(f"cannot download {url}: {error}. Try again, or give a local file.") from error
    return file


def own_weights(checkpoint: Checkpoint, source: str) -> Weights:
    def trained_with(*keys: str) -> dict[str, object]:
        return {key: found[1] for key in keys if (found := lookup(checkpoint.config, key, trusted=False))}

    c = conventions
    adopted = trained_with(
        c.MEAN, c.STD, c.STRIDE, c.EXTRA_LEVELS, c.NORM_BETWEEN, c.AVERAGE_LOGITS, c.ROI_STDS
    )
    required = trained_with("model.head.box_stds")
    return Weights(source, checkpoint.model, True, checkpoint.class_names, adopted, required)


def read_weights(source: str, style: str = "") -> Weights:
    """`style` is `train.init_style`."""
    file = locate(source)
    content = read_tensors(file)
    if "format_version" in content:
        return own_weights(Checkpoint.of(content, file), str(file))
    state = content.get("state_dict", content.get("model", content))
    if not isinstance(state, dict) or not state or not all(isinstance(x, Tensor) for x in state.values()):
        raise UserError(f"{source} is neither a detector's checkpoint nor an ImageNet classifier's weights.")
    state = {re.sub(r"^(module\.|_orig_mod\.)+", "", str(name)): x for name, x in state.items()}
    if any(name.startswith(("neck.", "bbox_head.", "roi_head.", "rpn_head.")) for name in state):
        return from_mmdetection(source, state, content.get("meta"), STYLES.get(style))
    if any(name.startswith(("backbone.bottom_up.", "roi_heads.", "proposal_generator.")) for name in state):
        return from_detectron2(source, state, file, STYLES.get(style))
    if style:
        return Weights(source, STYLES[style].for_rgb(state), False, adopted=STYLES[style].settings())
    return Weights(source, state, detector=False)
