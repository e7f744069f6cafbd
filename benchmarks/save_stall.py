#!/usr/bin/env python3
"""Measures how long a save holds up the training of GPT-2 124M, from outside the program.

Usage: benchmarks/save_stall.py PLAIT [section.key=value...]

Each step's line is timed as it arrives. The time between two lines that is not the second step's
own is the stall. A save in the background also slows the steps beside it, where it has no core of
its own, so the whole cost is given too. The run folder goes in $TMPDIR, and needs 4.5 GB.
"""

import json
import random
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from statistics import median

SEQUENCE = 256
BATCH = 2
EVERY = 8
SAVES = 4
CONFIG = f"""
model: {{type: gpt2, layers: 12, hidden: 768, heads: 12, vocab: 50257, max_positions: 1024}}
data: {{seq_len: {SEQUENCE}}}
train: {{global_batch: {BATCH}, steps: {EVERY * (SAVES + 1)}}}
checkpoint: {{every: {EVERY}}}
"""


def train(program: str, overrides: list[str], folder: Path) -> tuple[list[float], list[float]]:
    """For each step: when it ended, and how long it took by the program's own clock."""
    (folder / "config.yaml").write_text(CONFIG)
    (folder / "text.txt").write_text(random.Random(0).randbytes(100_000).hex())
    command = [program, "train", str(folder / "config.yaml"), f"data.train={folder}/text.txt"]
    command += [f"output={folder}/run", *overrides]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as job:
        assert job.stdout is not None
        ends = [time.monotonic() for line in job.stdout if line.startswith("step ")]
    if job.returncode != 0:
        sys.exit(job.returncode)
    lines = (folder / "run/metrics.jsonl").read_text().splitlines()
    return ends, [SEQUENCE * BATCH / json.loads(line)["tokens_per_s"] for line in lines]


def main(program: str, *overrides: str) -> None:
    with tempfile.TemporaryDirectory() as folder:
        ends, seconds = train(program, list(overrides), Path(folder))
    plain_step = median(seconds[1:EVERY])
    print(f"A step without a save takes {plain_step:.2f} s.\n")
    print("| Save after step | Stall | Whole cost |\n|--:|--:|--:|")
    for step in range(EVERY, len(ends), EVERY):
        until_next_save = ends[step + EVERY - 1] - ends[step - 1]
        stall = until_next_save - sum(seconds[step : step + EVERY])
        print(f"| {step} | {stall:.2f} s | {until_next_save - EVERY * plain_step:.2f} s |")


if __name__ == "__main__":
    if len(sys.argv) < 2:
        sys.exit(__doc__)
    main(*sys.argv[1:])
