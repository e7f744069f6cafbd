"""Alternates Plait with its peers on the same cores, and prints the median of the rounds' ratios.

Without options: the small shape against PyTorch's eager mode, in about a minute.
"""

import argparse
import os
import re
import signal
import sys
from importlib.metadata import version
from pathlib import Path

from benchmarks.training.contenders import Bench
from benchmarks.training.measures import MEASURES, PEERS, Choice
from benchmarks.training.table import print_header, print_row
from benchmarks.training.workload import SHAPES


def physical_cores() -> list[int]:
    """One hardware thread of each core that this process may use."""
    cores = {}
    for cpu in sorted(os.sched_getaffinity(0), reverse=True):
        siblings = Path(f"/sys/devices/system/cpu/cpu{cpu}/topology/thread_siblings_list")
        cores[siblings.read_text() if siblings.exists() else str(cpu)] = cpu
    return sorted(cores.values())


def processor() -> str:
    name = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    return name[1] if name else os.uname().machine


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="benchmarks/compare", description=__doc__)
    add = parser.add_argument
    add("--full", action="store_true", help="everything that no other option narrows")
    add("--rows", nargs="+", choices=MEASURES, default=["training"])
    add("--shapes", nargs="+", choices=SHAPES, default=["small"])
    add("--peers", nargs="+", choices=PEERS, default=["eager"], help="for the training rows")
    add("--dropouts", nargs="+", type=float, default=[0], help="for the training rows")
    add("--rounds", type=int, default=3, help="turns for each contender (default: 3)")
    add("--seconds", type=float, default=2, help="the least length of a turn (default: 2)")
    add("--cores", type=int, help="how many to use (default: all)")
    add("--set", nargs="+", default=[], metavar="KEY=VALUE", help="overrides for Plait's config")
    if parser.parse_args().full:
        parser.set_defaults(rows=[*MEASURES], shapes=[*SHAPES], peers=[*PEERS], dropouts=[0, 0.1])
    options = parser.parse_args()
    if min(options.rounds, options.seconds, 1 if options.cores is None else options.cores) <= 0:
        parser.error("--rounds, --seconds and --cores must be above 0")
    options.cores = physical_cores()[: options.cores]
    chosen = {*options.rows, *options.peers}
    on_two_ranks = chosen & {
        "zero3",
        "sparse",
        "scaling",
        "expert_scaling",
        "exact",
        "ddp",
        "ddp-compile",
    }
    if on_two_ranks and len(options.cores) < 2:
        parser.error(f"two cores are needed for {', '.join(sorted(on_two_ranks))}")
    return options


def main() -> None:
    options = parse_options()
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(1))  # Unwinds, and so ends the contenders.
    os.sched_setaffinity(0, options.cores)  # Every contender inherits them.
    bench = Bench(options.cores, options.rounds, options.seconds, options.set)
    print(
        f"{processor()}, {len(bench.cores)} cores, fp32 unless a row says bf16. "
        f"PyTorch {version('torch')}, "
        f"DeepSpeed {version('deepspeed')}. Medians over {bench.rounds} alternating rounds.\n"
    )
    print_header()
    for name in options.rows:
        for row in MEASURES[name](bench, Choice(options.shapes, options.peers, options.dropouts)):
            print_row(row)


if __name__ == "__main__":
    main()
