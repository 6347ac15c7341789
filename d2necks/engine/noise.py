"""Harmless messages from libraries that look like faults."""

import logging
import threading
import warnings

import cv2
from detectron2.utils.file_io import PathManager
from tqdm import tqdm


def silence_known_noise() -> None:
    # iopath's telemetry prints a traceback the first time that a file is opened.
    PathManager.set_logging(False)
    # It describes its own source lines for an image that it cannot decode, which we name.
    cv2.utils.logging.setLogLevel(cv2.utils.logging.LOG_LEVEL_SILENT)
    # The anchor generator relies on the default, which is the indexing that it needs.
    warnings.filterwarnings("ignore", "torch.meshgrid: in an upcoming release")
    # From 0.6's exchange of objects between ranks.
    warnings.filterwarnings("ignore", "TypedStorage is deprecated")
    # Its successor is missing from the older versions of torch that we support.
    warnings.filterwarnings("ignore", "`broadcast_buffers` is deprecated")
    # It announces each rank that it stops, ahead of the error that is the cause.
    logging.getLogger("torch.multiprocessing.spawn").setLevel(logging.ERROR)
    # Detectron2's pooler asks whether it is being traced, in a way that torch 2.11 remarks on.
    logging.getLogger("torch.fx._symbolic_trace").setLevel(logging.ERROR)
    # The bars' default lock is a semaphore, which is reported as leaked when a rank is stopped.
    tqdm.set_lock(threading.RLock())
