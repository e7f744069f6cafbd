"""Times Plait beside PyTorch at its best on one GPU, in bf16 with fp32 weights.

Usage: python -m benchmarks.training.gpu [ROW...] [OPTION...]

A ratio above 1 is Plait's lead, but beside its own ordinary step, where it is the cost. A step's
time is the mean over the same batches for both. The last column is the planner's estimate of
Plait's step, whose target is to be within 15%.
"""

import argparse
import os
import sys
import traceback
from collections.abc import Iterator, Sequence
from fnmatch import fnmatch
from pathlib import Path
from pydoc_data.topics import topics
from statistics import mean
from typing import Any
from unittest.mock import patch

from benchmarks.training.gpu_peer import Peer, count_parameters, free_the_gpu
from benchmarks.training.gpu_plait import DpoTrainer, Generator, Trainer
from benchmarks.training.gpu_rows import ROWS, Dpo, Generation, Training, Variant
from benchmarks.training.table import Figures, Row, print_cells, print_header, print_row

PLANNER_TOLERANCE = 0.15


def once(figure: float) -> Figures:
    return Figures([[figure]])


def require_same_model(row: Training | Generation, plan: Any) -> None:
    ours, theirs = (plan["parameters"], plan["trained_parameters"]), count_parameters(row)
    if ours != theirs:
        sys.exit(f"Plait has {ours} parameters in all and to train, but the peer has {theirs}.")


def step_cells(seconds: float, plan: Any) -> list[str]:
    planned = plan["estimate"]["step_s"]
    # Of the speed, as the planner gives it.
    verdict = "met" if abs(seconds / planned - 1) <= PLANNER_TOLERANCE else "**missed**"
    return [f"{1000 * seconds:.1f} ms", f"{1000 * planned:.1f} ms, {verdict}"]


def show_alone(name: str, speed: float, step: Sequence[str]) -> None:
    print_cells(name, "", f"{speed:,.0f} tokens/s", "", "", "", *step)


class Contest:
    def __init__(self, options: argparse.Namespace) -> None:
        self.options = options
        self.text = options.text.read_text("utf-8") if options.text else "\n".join(topics.values())
        self.peer = None if options.alone else Peer(options.device, options.backend)
        self.settings = [f"train.device={options.device}", "train.precision=bf16", *options.set]
        self.profiles: list[str] = []

    def trainer(self, row: Training, *overrides: str) -> Trainer:
        overrides = ("train.precision=fp8", *overrides) if row.in_fp8 else overrides
        if isinstance(row, Dpo):
            return DpoTrainer(row, row.pairs(self.text), [*self.settings, *overrides])
        return Trainer(row, row.tokens(self.text), [*self.settings, *overrides])

    def variants(self) -> Iterator[tuple[str, Sequence[str]]]:
        """Each as its name and its overrides. Its environment lasts until the next one."""
        free_the_gpu()
        for override in self.options.also:
            yield f"Plait with {override}", [override]
        for feature in self.options.without:
            with patch.dict(os.environ, PLAIT_CUDA_DISABLE=feature):
                yield f"Plait without {feature}", []

    def time(self, name: str, row: Training | Variant | Generation) -> None:
        free_the_gpu()
        if isinstance(row, Generation):
            self.time_generation(name, row)
        else:
            self.time_training(name, row)

    def time_training(self, name: str, row: Training | Variant) -> None:
        job, mode = (row.ordinary, [row.setting]) if isinstance(row, Variant) else (row, [])
        plait = self.trainer(job, *mode)
        plan, seconds = plait.plan(), mean(plait.step_seconds())
        cells = step_cells(seconds, plan)

        def show_speeds(against: str, other: list[float], target: float | None = None) -> None:
            ours, theirs = (once(job.w.tokens / time) for time in (seconds, mean(other)))
            print_row(Row(name, ours, against, theirs, "tokens/s", target), *cells)

        if isinstance(row, Variant):
            ordinary = mean(self.trainer(job).step_seconds())
            ours, theirs = once(1000 * seconds), once(1000 * ordinary)
            print_row(Row(name, ours, "An ordinary step", theirs, "ms", row.target, True), *cells)
        elif self.peer:
            require_same_model(job, plan)
            show_speeds("PyTorch", self.peer.step_seconds(job, plait.batches()), row.target)
            if job.in_fp8:
                free_the_gpu()
                show_speeds("torchao's fp8", self.peer.step_seconds(job, plait.batches(), True), 1)
        else:
            show_alone(name, job.w.tokens / seconds, cells)
        for against, overrides in self.variants():
            show_speeds(against, self.trainer(job, *mode, *overrides).step_seconds())
        if self.options.profile:
            self.profiles.append(f"\nPlait by kernel, on {name}:\n{plait.profile()}")

    def time_generation(self, name: str, row: Generation) -> None:
        def speed(seconds: float) -> Figures:
            return once(row.w.batch * row.new_tokens / seconds)

        def show(against: str, other: Figures, target: float | None = None) -> None:
            print_row(Row(name, ours, against, other, "tokens/s", target), "", "")

        plait = Generator(row, self.settings)
        ours = speed(plait.seconds())
        if self.peer:
            require_same_model(row, plait.plan())
            show("Transformers", speed(self.peer.generation_seconds(row)))
        else:
            show_alone(name, ours.median, ["", ""])
        if row.target:
            show("Its target", once(row.target), 1)
        for against, overrides in self.variants():
            show(against, speed(Generator(row, [*self.settings, *overrides]).seconds()))


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__, epilog=f"The rows: {', '.join(ROWS)}.")
    add = parser.add_argument
    add("rows", nargs="*", default=["*"], help="names, or patterns such as 'qwen*'; default: all")
    add("--alone", action="store_true", help="leave the peer out")
    add("--profile", action="store_true", help="end with Plait's time by kernel, for training")
    repeated: dict[str, Any] = {"action": "append", "default": []}
    add("--set", metavar="KEY=VALUE", help="for all of Plait's runs", **repeated)
    add("--also", metavar="KEY=VALUE", help="also time Plait with this", **repeated)
    add("--without", metavar="FEATURE", help="also time it with PLAIT_CUDA_DISABLE", **repeated)
    add("--text", type=Path, help="in UTF-8; default: Python's reference manual")
    add("--device", choices=["cuda", "cpu"], default="cuda")
    add("--tiny", action="store_true", help="shrink the shapes, to try this program on a CPU")
    add("--backend", default="inductor", help="of torch.compile; aot_eager is quick to try")
    options = parser.parse_args()
    for pattern in options.rows:
        if not any(fnmatch(name, pattern) for name in ROWS):
            parser.error(f"no row matches {pattern}. The rows: {', '.join(ROWS)}")
    return options


def main() -> None:
    options = parse_options()
    contest = Contest(options)
    if not contest.text:
        sys.exit("The text is empty.")
    if options.tiny:
        print("These shapes are tiny, so the figures mean nothing.")
    print_header("Plait's step", "Planned")
    failed = []
    for name, full in ROWS.items():
        if not any(fnmatch(name, pattern) for pattern in options.rows):
            continue
        try:
            contest.time(name, full.tiny() if options.tiny else full)
        except (Exception, SystemExit):  # Time on a GPU is dear, so the other rows still run.
            traceback.print_exc()
            failed.append(name)
    print(*contest.profiles, sep="", end="")
    if failed:
        sys.exit(f"These rows failed: {', '.join(failed)}.")


if __name__ == "__main__":
    main()
