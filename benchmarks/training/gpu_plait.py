"""Runs Plait on the rows of the GPU benchmark."""

import json
import os
import subprocess
import sys
import tempfile
from collections.abc import Iterator, Sequence
from itertools import islice, takewhile
from pathlib import Path
from typing import Any

import numpy

from benchmarks.training.contenders import BUILD, Bench, Plait, running
from benchmarks.training.gpu_rows import STEPS, WARM_UP, Dpo, Generation, Training


def bench_with(overrides: Sequence[str]) -> Bench:
    return Bench(sorted(os.sched_getaffinity(0)), rounds=1, seconds=0, overrides=overrides)


class Trainer(Plait):
    """Takes the peer's batches in the peer's order. Its runs are ended before they save."""

    def __init__(self, row: Training, tokens: Any, overrides: Sequence[str]) -> None:
        settings = ["data.shuffle=false", f"lora.rank={row.lora_rank}"]
        if isinstance(row, Dpo):
            settings += ["data.tokenizer=bytes", "data.end_of_text=0"]
        elif row.document:
            settings += ["data.packing=documents", f"data.end_of_text={row.end_of_text}"]
        super().__init__(bench_with(overrides), row.w, *settings)
        self.tokens = tokens

    def write_tokens(self, path: Path) -> None:
        header = numpy.zeros(256, dtype="<u4")
        header[:3] = 20240801, 7, len(self.tokens)  # llm.c's, for ids of 32 bits.
        numpy.concatenate([header, self.tokens.astype("<u4")]).tofile(path)

    def batches(self) -> Any:
        """What the peer trains on."""
        return self.tokens

    def step_seconds(self) -> list[float]:
        with self.training() as steps:
            return list(islice(steps, WARM_UP, WARM_UP + STEPS))

    def steps(self, process: subprocess.Popen[str], folder: Path) -> Iterator[float]:
        """Passes on the fall-backs that Plait notes, and stops if it skips a step."""
        for step, seconds in enumerate(super().steps(process, folder)):
            for line in (folder / "log").read_text().splitlines() if step == 0 else []:
                if line.startswith("Fall-back: "):
                    print(line, file=sys.stderr)
            metrics = (folder / "run" / "metrics.jsonl").read_text().split("\n")[step]
            if json.loads(metrics).get("skipped"):
                sys.exit(f"Plait skipped a step, so its time means nothing: {metrics}")
            yield seconds

    def profile(self) -> str:
        with tempfile.TemporaryDirectory() as name:
            command = [*self.command(Path(name)), "train.profile=true", "train.steps=4"]
            with running(command, stdout=subprocess.PIPE) as process:
                lines = takewhile(lambda line: "All ranks" not in line, process.stdout or [])
                output = "".join(lines)
        if "Rank 0, mean of" not in output:
            sys.exit(f"Plait printed no profile:\n{output}")
        return output[output.index("Rank 0, mean of") :]


class DpoTrainer(Trainer):
    def __init__(self, row: Dpo, pairs: list[dict[str, str]], overrides: Sequence[str]) -> None:
        super().__init__(row, None, overrides)
        self.pairs = pairs

    def write_tokens(self, path: Path) -> None:
        lines = (json.dumps(pair) + "\n" for pair in self.pairs)
        path.with_name("pairs.jsonl").write_text("".join(lines))

    def arguments(self, folder: Path) -> list[str]:
        return [*super().arguments(folder), f"data.train={folder / 'pairs.jsonl'}"]

    def batches(self) -> Any:
        """The samples of all steps, as Plait packs them."""
        flags = ["--json", "--samples", str((WARM_UP + STEPS) * self.w.batch)]
        with tempfile.TemporaryDirectory() as name:
            command = [str(BUILD / "plait"), "preview", *self.arguments(Path(name)), *flags]
            return json.loads(subprocess.check_output(command))["samples"]


class Generator(Plait):
    def __init__(self, row: Generation, overrides: Sequence[str]) -> None:
        super().__init__(bench_with(overrides), row.w, f"model.max_positions={row.w.sequence}")
        self.row = row

    def write_tokens(self, path: Path) -> None:
        """Generation reads none."""

    def seconds(self) -> float:
        row = self.row
        flags = ["--json", "--ignore-eos", "--max-new-tokens", str(row.new_tokens)]
        flags += ["--temperature", "0" if row.is_greedy else "1", "--top-p", str(row.top_p)]
        flags += ["--top-k", str(row.top_k)] if row.top_k else []
        for prompt in row.prompts():
            flags += ["--prompt-ids", ",".join(map(str, prompt))]
        with tempfile.TemporaryDirectory() as name:
            command = [str(BUILD / "plait"), "generate", *self.arguments(Path(name)), *flags]
            return float(json.loads(subprocess.check_output(command))["seconds"])
