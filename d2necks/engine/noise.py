"""Harmless messages from Detectron2 that look like faults."""

import warnings

from detectron2.utils.file_io import PathManager


def silence_known_noise() -> None:
    # iopath's telemetry prints a traceback the first time that a file is opened.
    PathManager.set_logging(False)
    # The anchor generator relies on the default, which is the indexing that it needs.
    warnings.filterwarnings("ignore", "torch.meshgrid: in an upcoming release")
