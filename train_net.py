#!/usr/bin/env python
"""Train or evaluate a detector. The same as `d2necks train`: see `--help`, and docs/training.md."""

import sys

from d2necks.cli import main

if __name__ == "__main__":
    sys.exit(main(["train", *sys.argv[1:]]))
