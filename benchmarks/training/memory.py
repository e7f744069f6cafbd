"""Measures the largest rank's resident memory, beside arithmetic and beside `plait plan`.

Exits 1 if a figure is outside its tolerance.
"""

import os
import sys
from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import chain

from benchmarks.training.contenders import Bench, Plait
from benchmarks.training.workload import SHAPES, SPARSE, Workload

BENCH = Bench(sorted(os.sched_getaffinity(0)), rounds=1, seconds=0, overrides=[])
RANKS = 4
# 106M parameters, nearly all in equal blocks, so that a bucket is one block.
MODEL = Workload(layers=15, hidden=768, heads=12, vocab=256, sequence=8, batch=RANKS)
FLOAT = 4


@dataclass(frozen=True)
class Row:
    measure: str
    measured: int
    expected: float
    tolerance: float

    @property
    def holds(self) -> bool:
        return abs(self.measured / self.expected - 1) <= self.tolerance

    def __str__(self) -> str:
        sizes = f"{self.measured / 1e6:,.0f} MB | {self.expected / 1e6:,.0f} MB"
        verdict = "" if self.holds else f", **beyond {self.tolerance:.0%}**"
        return f"| {self.measure} | {sizes} | {self.measured / self.expected - 1:+.1%}{verdict} |"


def peak(w: Workload, *overrides: str) -> int:
    return Plait(BENCH, w, *overrides, ranks=RANKS).peak_memory()


def model_state() -> Iterator[Row]:
    runtime = peak(replace(MODEL, layers=1, hidden=12))
    block = 12 * MODEL.hidden**2
    for stage, (per_parameter, buckets) in enumerate([(16, 0), (10, 0), (7, 2), (4, 4)]):
        state = peak(MODEL, f"parallel.data.zero={stage}") - runtime
        expected = per_parameter * MODEL.layers * block + buckets * FLOAT * block
        name = f"ZeRO {stage}: {per_parameter} bytes a parameter and {buckets} working buckets"
        yield Row(name, state, expected, 0.15)


def activations() -> Iterator[Row]:
    """For each token a block keeps 4 hidden sizes whole, and 12 split among the tensor ranks."""
    w = replace(MODEL, sequence=512, batch=2)
    layout = [f"parallel.tensor.size={RANKS}", f"train.micro_batch={w.batch}"]
    unit = FLOAT * w.hidden * w.tokens
    plain = peak(w, *layout)
    saved = plain - peak(w, *layout, "parallel.recompute=1")
    yield Row("Saved by recomputation", saved, (3 + 12 / RANKS) * unit * (w.layers - 1), 0.15)
    saved = plain - peak(w, *layout, "parallel.tensor.sequence_parallel=true")
    yield Row("Saved by sequence parallelism", saved, (4 - 4 / RANKS) * unit * w.layers, 0.15)


def plans() -> Iterator[Row]:
    w = replace(SHAPES["gpt2"], sequence=128, batch=4, dropout=0.1)
    long = replace(SHAPES["long"], batch=1, sequence=4096)
    interleaved = "parallel.pipeline.order=interleaved parallel.pipeline.chunks=2"
    layouts = [
        (w, 1, "train.micro_batch=4"),
        (w, 1, "train.precision=bf16 train.micro_batch=1"),
        (w, 2, "parallel.data.zero=1"),
        (w, 4, "parallel.data.zero=2"),
        (w, 4, "parallel.data.zero=3"),
        (w, 3, "parallel.tensor.size=3 parallel.tensor.sequence_parallel=true"),
        (w, 2, "parallel.pipeline.size=2 parallel.pipeline.order=gpipe"),
        (w, 3, "parallel.pipeline.size=3 parallel.pipeline.order=zero_bubble"),
        (w, 2, f"parallel.pipeline.size=2 {interleaved}"),
        (w, 4, "parallel.pipeline.size=2 parallel.tensor.size=2 parallel.recompute=0.5"),
        (w, 4, "model.type=llama parallel.tensor.size=2 parallel.data.zero=3"),
        (w, 2, "optimizer.type=muon parallel.data.zero=1"),
        (long, 1, "attention.flash=false"),
        (replace(long, sequence=8192, batch=1), 4, "parallel.context.size=4"),
        (SPARSE, 1, "model.type=mixtral"),
        (SPARSE, 4, "model.type=mixtral parallel.expert.size=4"),
    ]
    for workload, ranks, keys in layouts:
        plait = Plait(BENCH, workload, *keys.split(), ranks=ranks)
        name = f"Sequence {workload.sequence} on {ranks}: `{keys}`"
        yield Row(name, plait.peak_memory(), plait.planned_memory(), 0.10)


def print_table(against: str, rows: Iterator[Row]) -> bool:
    print(f"\n| | Measured | {against} | Difference |\n|---|--:|--:|--:|")
    holds = True
    for row in rows:
        print(row, flush=True)
        holds = holds and row.holds
    return holds


if __name__ == "__main__":
    arithmetic = print_table("Arithmetic", chain(model_state(), activations()))
    sys.exit(0 if print_table("Planned", plans()) and arithmetic else 1)
