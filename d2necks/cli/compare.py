"""Train one config with several necks on the same seeds, and say which is better."""

import argparse

from d2necks.cli.predict import add_trust_argument
from d2necks.errors import UserError


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.epilog = "example: --config-file quick/fpn_atss_R_18.py --necks fpn,msba,bft data.root=my_folder"
    parser.add_argument(
        "--config-file", required=True, metavar="F", help="a LazyConfig file, or a shipped one's name"
    )
    parser.add_argument(
        "--necks",
        default="fpn,msba,bft",
        metavar="A,B",
        help="of fpn, msba, pafpn, nasfpn, hrfpn, bft, bfp, pconv and dyhead; chains, such as msba+bft; and "
        "own, the config's model as it is (default: %(default)s)",
    )
    parser.add_argument(
        "--seeds",
        type=int,
        default=3,
        metavar="N",
        help="how many, from train.seed up (default: %(default)s)",
    )
    parser.add_argument(
        "--num-gpus", type=int, default=1, metavar="N", help="for each run; without CUDA, CPU processes"
    )
    parser.add_argument(
        "--jobs", type=int, default=1, metavar="J", help="runs at a time, which divide the cores and the GPUs"
    )
    parser.add_argument(
        "--dry-run",
        action="store_true",
        help="check everything and say how long it would take; write nothing",
    )
    add_trust_argument(parser)
    parser.add_argument(
        "overrides",
        nargs="*",
        metavar="key=value",
        help="changes to the config; for one neck, NECK:key=value",
    )


def run(args: argparse.Namespace) -> int:
    for flag, value in (("--seeds", args.seeds), ("--jobs", args.jobs)):
        if value < 1:
            raise UserError(f"{flag} is a count, so it must be at least 1, but is {value}.")
    from d2necks.engine.comparing.command import compare

    compare(
        args.config_file,
        args.necks,
        args.seeds,
        args.overrides,
        args.num_gpus,
        args.jobs,
        args.dry_run,
        args.trust,
    )
    return 0
