"""Train a detector, or evaluate one."""

import argparse

from d2necks.cli.predict import add_trust_argument


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.epilog = "example: --config-file quick/msba_atss_R_18.py data.root=my_folder train.epochs=10"
    parser.add_argument(
        "--config-file",
        metavar="F",
        help="a LazyConfig file, or a shipped one's name (default: MSBA/faster_rcnn_R_50_1x.py)",
    )
    parser.add_argument(
        "--resume", action="store_true", help="go on from the latest checkpoint in train.output_dir"
    )
    parser.add_argument(
        "--eval-only",
        action="store_true",
        help="evaluate train.init_checkpoint, or the run in train.output_dir",
    )
    parser.add_argument(
        "--num-gpus", type=int, default=1, metavar="N", help="on each machine; without CUDA, CPU processes"
    )
    parser.add_argument("--num-machines", type=int, default=1, metavar="M")
    parser.add_argument("--machine-rank", type=int, default=0, metavar="R", help="this machine's, from 0")
    parser.add_argument("--dist-url", default="auto", metavar="U", help="tcp://HOST:PORT on machine 0")
    add_trust_argument(parser)
    parser.add_argument("overrides", nargs="*", metavar="key=value", help="changes to the config")


def run(args: argparse.Namespace) -> int:
    from d2necks.engine import train
    from d2necks.engine.launch import Cluster

    cluster = Cluster(args.num_gpus, args.num_machines, args.machine_rank, args.dist_url)
    train.run(args.config_file, args.overrides, cluster, args.resume, args.eval_only, args.trust)
    return 0
