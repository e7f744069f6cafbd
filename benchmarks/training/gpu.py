"""Times Plait and torch.compile on one GPU, in bf16 with fp32 weights, with and without dropout.

Usage: python -m benchmarks.training.gpu SHAPE [--variants] [--text FILE] [--device cpu]
The figures are printed as they come, the most important first.
"""

import argparse
import gc
import itertools
import json
import os
import re
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from pydoc_data.topics import topics

import numpy
import torch

from benchmarks.training.contenders import Bench, Plait
from benchmarks.training.peer import Gpt, adamw
from benchmarks.training.workload import Workload

SHAPES = {
    "gpt2": Workload(layers=12, hidden=768, heads=12, vocab=50257, sequence=1024, batch=32),
    # GPT-Neo 1.3B's sizes, with full attention in every layer.
    "neo": Workload(layers=24, hidden=2048, heads=16, vocab=50257, sequence=2048, batch=4),
    "tiny": Workload(layers=1, hidden=32, heads=2, vocab=300, sequence=16, batch=2),
}
SECONDS = 2
WARM_UP = 3
# A profiled run ends with a checkpoint, which for all of the larger model would be 16 GB.
MOST_PROFILED_WEIGHTS = 250_000_000


def write_tokens(text: str, w: Workload, path: Path) -> None:
    """One id for each word or mark, so that a few ids are as frequent as with a real tokenizer."""
    ids: dict[str, int] = {}
    words = re.findall(r" ?\w+| ?[^\w\s]+|\s+", text)
    if not words:
        sys.exit("The text is empty.")
    tokens = numpy.array([ids.setdefault(word, len(ids)) % w.vocab for word in words], dtype="<u2")
    numpy.resize(tokens, max(len(tokens), 64 * w.tokens)).tofile(path)


class WatchedPlait(Plait):
    """Passes on the fall-backs that Plait notes, and stops if it skips a step."""

    def steps(self, process: subprocess.Popen[str], folder: Path) -> Iterator[float]:
        steps = super().steps(process, folder)
        first = next(steps)
        for line in (folder / "log").read_text().splitlines():
            if line.startswith("Fall-back: "):
                print(line, flush=True)
        yield first
        for seconds in steps:
            latest = (folder / "run" / "metrics.jsonl").read_text().split("\n")[-2]
            if json.loads(latest).get("skipped"):
                sys.exit(f"Plait skipped a step, so its time means nothing: {latest}")
            yield seconds


@dataclass(frozen=True)
class Contest:
    device: str
    tokens: Path
    compiled: bool

    def plait(self, w: Workload, *overrides: str) -> Plait:
        settings = [f"train.device={self.device}", "train.precision=bf16", *overrides]
        cores = sorted(os.sched_getaffinity(0))
        return WatchedPlait(Bench(cores, 1, SECONDS, [*settings, f"data.train={self.tokens}"]), w)

    def profile(self, w: Workload) -> None:
        layers = min(w.layers, MOST_PROFILED_WEIGHTS // (12 * w.hidden**2))
        print(f"\nPlait by kernel, {layers} of {w.layers} layers, dropout {w.dropout}:", flush=True)
        plait = self.plait(replace(w, layers=layers), "train.profile=true", "train.steps=4")
        with tempfile.TemporaryDirectory() as name:
            output = subprocess.check_output(plait.command(Path(name)), text=True)
        print(output[output.index("Rank 0, mean of") : output.index("All ranks")], flush=True)

    def pytorch(self, w: Workload) -> list[float]:
        times = self.pytorch_steps(w)
        # Plait runs again after this, and needs the GPU's memory.
        torch.compiler.reset()
        gc.collect()
        torch.cuda.empty_cache()
        return times

    def pytorch_steps(self, w: Workload) -> list[float]:
        with torch.device(self.device):
            # As its users do: an odd vocabulary would put PyTorch on slow kernels.
            model = Gpt(replace(w, vocab=-(-w.vocab // 64) * 64))
        for parameter in model.parameters():
            if parameter.dim() > 1:
                torch.nn.init.normal_(parameter, std=0.02)
        optimizer = adamw(model)
        forward = torch.compile(model) if self.compiled else model
        stream = torch.from_numpy(numpy.fromfile(self.tokens, dtype="<u2").astype(numpy.int64))
        rows = stream.unfold(0, w.sequence + 1, w.sequence)
        batches = itertools.cycle(b for b in rows.split(w.batch) if len(b) == w.batch)

        def step() -> float:
            start = time.perf_counter()
            batch = next(batches).to(self.device)
            with torch.autocast(self.device, torch.bfloat16):
                loss = forward(batch[:, :-1].contiguous(), batch[:, 1:].contiguous())
            loss.backward()
            torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0, foreach=True)
            optimizer.step()
            optimizer.zero_grad()
            loss.item()  # Waits for the GPU, as Plait does once a step.
            return time.perf_counter() - start

        for _ in range(WARM_UP):
            step()
        times: list[float] = []
        while sum(times) < SECONDS:
            times.append(step())
        return times

    def compare(self, w: Workload) -> None:
        ours = show(f"Plait, dropout {w.dropout}", w, self.plait(w).turn())
        self.profile(w)
        version = torch.__version__.split("+")[0]
        peer = f"PyTorch {version} {'compiled' if self.compiled else 'eager'}, dropout {w.dropout}"
        theirs = show(peer, w, self.pytorch(w))
        print(f"Plait / PyTorch, dropout {w.dropout}: {ours / theirs:.2f}\n", flush=True)


def show(name: str, w: Workload, times: list[float]) -> float:
    rate = w.tokens / statistics.median(times)
    per_token = w.layers * (72 * w.hidden + 12 * w.sequence) * w.hidden + 6 * w.hidden * w.vocab
    print(f"{name:<40}{rate:>12,.0f} tokens/s{rate * per_token / 1e12:>8.1f} TFLOPS", flush=True)
    return rate


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("shape", choices=SHAPES)
    parser.add_argument("--device", choices=["cuda", "cpu"], default="cuda")
    parser.add_argument("--text", type=Path, help="in UTF-8; default: Python's reference manual")
    parser.add_argument("--eager", action="store_true", help="do not compile PyTorch's model")
    parser.add_argument(
        "--variants",
        action="store_true",
        help="also time non-determinism, cuDNN's dropout, and products without epilogues",
    )
    options = parser.parse_args()
    plain = SHAPES[options.shape]
    with_dropout = replace(plain, dropout=0.1)
    text = options.text.read_text("utf-8") if options.text else "\n".join(topics.values())

    with tempfile.TemporaryDirectory() as name:
        contest = Contest(options.device, Path(name) / "text.bin", compiled=not options.eager)
        write_tokens(text, plain, contest.tokens)
        contest.compare(plain)
        contest.compare(with_dropout)
        if options.variants:
            for label, w, override in [
                ("Plait, not deterministic", plain, "train.deterministic=false"),
                ("Plait, cuDNN's dropout", with_dropout, "parallel.tensor.dropout_seeds=per_rank"),
            ]:
                show(label, w, contest.plait(w, override).turn())
            os.environ["PLAIT_CUDA_DISABLE"] = "epilogues"
            show("Plait, without epilogues", plain, contest.plait(plain).turn())


if __name__ == "__main__":
    main()
