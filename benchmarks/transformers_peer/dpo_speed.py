"""Times an epoch of DPO beside TRL's DPOTrainer, on the same cores in fp32.

Usage: scripts/peers-python benchmarks/transformers_peer/dpo_speed.py [OPTION...]

The time is that of the reference's pass and of all steps, without start-up, loading or saving. Each
run is a process of its own, and its memory is its peak resident size.

The lengths of prompts and answers are log-normal, from tens to a few hundred tokens, and by default
both have the same mean. Plait runs a pair's prompt once and TRL twice, so longer prompts favour
Plait. A step is one sample for Plait, and as many pairs as that holds on average for TRL.

TRL recomputes nothing, uses fused AdamW, and does not round its rows up to 128 tokens. Its
`padding_free` is turned off in 1.21, so these set-ups avoid padding in other ways:

  single    One pair at a time, with accumulation. The reference is precomputed.
  inline    The same, with the reference run in each step.
  sorted    A step's pairs in one batch, from pairs that are sorted by length.
  compiled  As `single`, with each block under torch.compile. Compiling is not timed.
"""

import argparse
import gc
import json
import math
import multiprocessing
import os
import random
import statistics
import string
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import peft
import torch
import transformers
import trl_trainer
from common import PROGRAM, Score, load, plait_json, quiet_transformers
from safetensors.torch import load_file

SETUPS = ["single", "inline", "sorted", "compiled"]
THREADS = len(os.sched_getaffinity(0))
LR = 1e-6


@dataclass
class Run:
    seconds: float
    peak_bytes: int
    steps: int
    first_loss: float
    counted_tokens: int
    # The reference's log p(chosen) - log p(rejected) for each pair, if it was precomputed.
    log_ratios: list[float]


def draw_pairs(options: argparse.Namespace) -> list[dict[str, str]]:
    """SmolLM2's tokenizer gives each digit a token."""
    dice = random.Random(0)

    def text(mean: int) -> str:
        sigma = 0.6
        length = mean * min(3, dice.lognormvariate(-(sigma**2) / 2, sigma))
        return "".join(dice.choices(string.digits, k=max(4, round(length))))

    means = {"prompt": options.prompt, "chosen": options.answer, "rejected": options.answer}
    return [{key: text(mean) for key, mean in means.items()} for _ in range(options.pairs)]


def length_of(pair: dict[str, str]) -> int:
    """Of each of the two rows that TRL pads it to."""
    return len(pair["prompt"]) + max(len(pair["chosen"]), len(pair["rejected"]))


def run_plait(settings: list[str], rank: int, counted_tokens: int) -> Run:
    with tempfile.TemporaryDirectory() as run:
        command = [str(PROGRAM), "train", *settings, f"lora.rank={rank}", f"output={run}"]
        pipes: dict[str, Any] = {"stdout": subprocess.DEVNULL, "stderr": subprocess.PIPE}
        with subprocess.Popen(command, text=True, **pipes) as process:
            notes = [(time.perf_counter(), line) for line in process.stderr or []]
        if process.returncode != 0:
            sys.exit(f"{' '.join(command)}\nfailed:\n{''.join(line for _, line in notes)}")
        lines = (Path(run) / "metrics.jsonl").read_text().splitlines()
        (log_ratios,) = load_file(Path(run) / "reference-scores.safetensors").values()
    steps = [json.loads(line) for line in lines]
    # The reference's pass lies between the first and the last of its lines of progress.
    progress = [at for at, line in notes if line.startswith(("Scoring", "The reference took"))]
    if len(progress) < 2:
        sys.exit(f"Plait did not say when it scored the reference: {notes}")
    seconds = sum(step["batch_tokens"] / step["tokens_per_s"] for step in steps)
    seconds += progress[-1] - progress[0]
    peak, first_loss = steps[-1]["peak_memory_bytes"], steps[0]["loss"]
    return Run(seconds, peak, len(steps), first_loss, counted_tokens, log_ratios.tolist())


class Stopwatch(transformers.TrainerCallback):
    def on_epoch_begin(self, *_: Any, **__: Any) -> None:
        self.start = time.perf_counter()

    def on_epoch_end(self, *_: Any, **__: Any) -> None:
        self.seconds = time.perf_counter() - self.start


def load_compiled(folder: str) -> Any:
    model = load(folder)
    for layer in model.model.layers:
        layer.compile(dynamic=True)
    return model


def trl_epoch(folder: str, pairs: list[Any], per_step: int, rank: int, setup: str) -> Run:
    batch = per_step if setup == "sorted" else 1
    lora = peft.LoraConfig(r=rank, lora_alpha=2 * rank, target_modules="all-linear")
    with tempfile.TemporaryDirectory() as scratch:
        trainer = trl_trainer.make_trainer(
            (load_compiled if setup == "compiled" else load)(folder),
            sorted(pairs, key=length_of) if setup == "sorted" else pairs,
            Path(scratch),
            lora if rank else None,
            num_train_epochs=1,
            learning_rate=LR,
            per_device_train_batch_size=batch,
            gradient_accumulation_steps=per_step // batch,
            precompute_ref_log_probs=setup != "inline",
        )
        stopwatch = Stopwatch()
        trainer.add_callback(stopwatch)
        trainer.train()
    rows, steps = list(trainer.train_dataset), trl_trainer.logged_steps(trainer)
    peak_kib = Path("/proc/self/status").read_text().split("VmHWM:")[1].split()[0]
    return Run(
        trainer.reference_seconds + stopwatch.seconds,
        1024 * int(peak_kib),
        len(steps),
        steps[0]["loss"],
        sum(len(row["chosen_ids"]) + len(row["rejected_ids"]) for row in rows),
        [r["ref_chosen_logps"] - r["ref_rejected_logps"] for r in rows if "ref_chosen_logps" in r],
    )


def run_trl(folder: str, pairs: list[Any], per_step: int, rank: int, setup: str) -> Run:
    quiet_transformers()
    torch.set_num_threads(THREADS)
    if setup != "compiled":
        return trl_epoch(folder, pairs, per_step, rank, setup)
    # A second model of the same shape reuses the code that was compiled for the first. A pair whose
    # answers are equally long has no attention mask, and so needs code of its own.
    unpadded = [pair for pair in pairs if len(pair["chosen"]) == len(pair["rejected"])]
    extremes = [min(pairs, key=length_of), max(pairs, key=length_of)]
    trl_epoch(folder, [pairs[0], *extremes, *unpadded[:1]], per_step, rank, setup)
    gc.collect()
    Path("/proc/self/clear_refs").write_text("5")  # Resets the peak resident size.
    counts = torch._dynamo.utils.counters["stats"]
    graphs = counts["unique_graphs"]
    run = trl_epoch(folder, pairs, per_step, rank, setup)
    if counts["unique_graphs"] > graphs:
        print("Warning: TRL compiled again during its epoch, so its time is too long.", flush=True)
    return run


def check_same_work(ours: Run, theirs: Run, setup: str, score: Score) -> None:
    score.equal(f"{setup}: counted tokens", ours.counted_tokens, theirs.counted_tokens)
    losses = (abs(run.first_loss - math.log(2)) for run in (ours, theirs))
    score.within(f"{setup}: both first losses are log 2", max(losses), 1e-3)
    if theirs.log_ratios:
        both = zip(sorted(ours.log_ratios), sorted(theirs.log_ratios), strict=True)
        worst = max(abs(a - b) for a, b in both) / max(map(abs, ours.log_ratios))
        score.within(f"{setup}: the reference's scores, relative", worst, 1e-4)


def show(runs: dict[str, list[Run]], pairs: int) -> None:
    seconds = {name: statistics.median(run.seconds for run in each) for name, each in runs.items()}
    peaks = {name: max(run.peak_bytes for run in each) / 1e6 for name, each in runs.items()}
    print("\n| | Steps | Seconds | Pairs/s | Plait's lead | Peak MB | Plait's share |")
    print("|---|--:|--:|--:|--:|--:|--:|")
    for name, each in runs.items():
        lead, share = seconds[name] / seconds["Plait"], peaks["Plait"] / peaks[name]
        speed = f"{seconds[name]:.1f} | {pairs / seconds[name]:.3f} | {lead:.2f}"
        print(f"| {name} | {each[0].steps} | {speed} | {peaks[name]:,.0f} | {share:.2f} |")
    peers = [name for name in runs if name != "Plait"]
    fastest, smallest = min(peers, key=seconds.__getitem__), min(peers, key=peaks.__getitem__)
    print(
        f"\nPlait is {seconds[fastest] / seconds['Plait']:.2f}x as fast as the fastest ({fastest}),"
        f" in {peaks['Plait'] / peaks[smallest]:.2f} of the memory of the smallest ({smallest}).",
        flush=True,
    )


def compare(options: argparse.Namespace, records: Path, score: Score) -> None:
    pairs = draw_pairs(options)
    records.write_text("".join(json.dumps(pair) + "\n" for pair in pairs))
    # Besides its digits, a pair has two end tokens and the prompt's last token a second time.
    sequence = max(options.sequence, *(sum(map(len, pair.values())) + 3 for pair in pairs))
    settings = [f"model.pretrained={options.model}", f"data.train={records}"]
    settings += [f"data.seq_len={sequence}", *trl_trainer.plait_settings(LR)]
    settings += [f"train.threads={THREADS}", "train.epochs=1", "train.global_batch=1", *options.set]
    packed = plait_json("preview", *settings)["train"]
    score.equal("pairs that Plait takes", packed["records"] - packed["cut_records"], len(pairs))
    per_step = math.ceil(len(pairs) / packed["samples"])
    for key in pairs[0]:
        lengths = [len(pair[key]) for pair in pairs]
        print(f"{key} {min(lengths)} to {max(lengths)} tokens, mean {statistics.mean(lengths):.0f}")
    padding = packed["padding"] / (packed["samples"] * sequence)
    print(f"{len(pairs)} pairs in {packed['samples']} samples of {sequence}, {padding:.0%} padding")

    for rank in options.ranks:
        print(f"\n{f'LoRA of rank {rank}' if rank else 'All weights'}, on {THREADS} threads")
        runs: dict[str, list[Run]] = {}
        for _ in range(options.rounds):
            ours = run_plait(settings, rank, packed["counted_tokens"])
            runs.setdefault("Plait", []).append(ours)
            for setup in options.setups:
                with multiprocessing.get_context("spawn").Pool(1) as process:
                    theirs = process.apply(run_trl, (options.model, pairs, per_step, rank, setup))
                runs.setdefault(f"TRL, {setup}", []).append(theirs)
                check_same_work(ours, theirs, setup, score)
        show(runs, len(pairs))


def main() -> int:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    add = parser.add_argument
    add("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct", help="a Llama with its tokenizer")
    add("--setups", nargs="+", choices=SETUPS, default=["single", "sorted"], help="TRL's")
    add("--ranks", type=int, nargs="+", default=[16, 0], help="LoRA's; 0 trains all weights")
    add("--rounds", type=int, default=1, help="alternate, and take the medians")
    add("--pairs", type=int, default=24)
    add("--prompt", type=int, default=100, help="the mean of a prompt's tokens")
    add("--answer", type=int, default=100, help="the mean of an answer's tokens")
    add("--sequence", type=int, default=1024, help="Plait's sample, or else the longest pair")
    add("--set", action="append", default=[], metavar="KEY=VALUE", help="for Plait")
    options = parser.parse_args()
    # Huge pages spare PyTorch most of its page faults.
    os.environ.setdefault("THP_MEM_ALLOC_ENABLE", "1")
    score = Score()
    with tempfile.TemporaryDirectory() as scratch:
        compare(options, Path(scratch) / "pairs.jsonl", score)
    return int(score.exit_status())


if __name__ == "__main__":
    sys.exit(main())
