"""Times fine-tuning on packed records beside Transformers and PEFT, on the same cores in fp32.

Usage: scripts/peers-python benchmarks/transformers_peer/fine_tuning_speed.py [OPTION...]

Half of each record's tokens count. The peer gets the same records with no padding, computes logits
for the counted tokens only, and uses fused AdamW. Each run is a process of its own, and its memory
is its peak resident size.
"""

import argparse
import json
import multiprocessing
import os
import random
import statistics
import string
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import peft
import torch
from common import load, plait, quiet_transformers

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
SEQUENCE, BATCH, RANK, WARM_UP, STEPS = 1024, 1, 16, 1, 4
THREADS = len(os.sched_getaffinity(0))


@dataclass
class Run:
    seconds: float
    peak_bytes: int
    first_loss: float


def write_records(path: Path) -> None:
    """The model's tokenizer gives each digit a token."""
    dice = random.Random(0)
    with path.open("w") as file:
        for _ in range(400):
            half = dice.randint(30, 170)
            prompt, completion = ("".join(dice.choices(string.digits, k=half)) for _ in range(2))
            print(json.dumps({"prompt": prompt, "completion": completion[1:]}), file=file)


def run_plait(settings: list[str], rank: int) -> Run:
    with tempfile.TemporaryDirectory() as run:
        plait("train", *settings, f"lora.rank={rank}", f"output={run}")
        lines = (Path(run) / "metrics.jsonl").read_text().splitlines()
    steps = [json.loads(line) for line in lines]
    times = [BATCH * SEQUENCE / step["tokens_per_s"] for step in steps[WARM_UP:]]
    return Run(statistics.median(times), steps[-1]["peak_memory_bytes"], steps[0]["loss"])


def records_in(sample: dict[str, list[int]]) -> list[Any]:
    """Each as the rows inputs, targets and counted."""
    rows = torch.tensor([sample["inputs"], sample["targets"], sample["counted"]])
    starts = [place for place, position in enumerate(sample["positions"]) if position == 0]
    return [record for record in rows.tensor_split(starts[1:], dim=1) if record[2].any()]


def run_peer(samples: list[dict[str, list[int]]], rank: int, way: str) -> Run:
    quiet_transformers()
    torch.set_num_threads(THREADS)
    model = load(MODEL).train()
    body, head = model.model, model.lm_head
    if rank > 0:
        config = peft.LoraConfig(r=rank, lora_alpha=2 * rank, target_modules="all-linear")
        peft.get_peft_model(model, config)
    trained = [parameter for parameter in model.parameters() if parameter.requires_grad]
    optimizer = torch.optim.AdamW(trained, lr=1e-5, fused=True)
    if way == "compiled":
        for layer in body.layers:
            layer.compile(dynamic=True)

    def summed_loss(records: list[Any]) -> Any:
        inputs, targets, counted = torch.cat(records, dim=1)
        # Transformers keeps the records apart where their positions start again.
        positions = torch.cat([torch.arange(record.shape[1]) for record in records])
        hidden = body(inputs[None], position_ids=positions[None], use_cache=False)[0][0]
        logits = head(hidden[counted == 1])
        return torch.nn.functional.cross_entropy(logits, targets[counted == 1], reduction="sum")

    times, losses = [], []
    for step in range(WARM_UP + STEPS):
        batch = [records_in(sample) for sample in samples[step * BATCH : (step + 1) * BATCH]]
        records = [record for sample in batch for record in sample]
        count = sum(int(record[2].sum()) for record in records)
        start = time.perf_counter()
        losses.append(0.0)
        for part in [[record] for record in records] if way == "one by one" else batch:
            loss = summed_loss(part) / count
            loss.backward()
            losses[-1] += loss.item()
        torch.nn.utils.clip_grad_norm_(trained, 1.0, foreach=True)
        optimizer.step()
        optimizer.zero_grad()
        times.append(time.perf_counter() - start)
    peak_kib = Path("/proc/self/status").read_text().split("VmHWM:")[1].split()[0]
    return Run(statistics.median(times[WARM_UP:]), 1024 * int(peak_kib), losses[0])


def compare(settings: list[str], rank: int, ways: list[str], rounds: int) -> None:
    preview = plait("preview", *settings, "--json", "--samples", (WARM_UP + STEPS) * BATCH)
    samples = json.loads(preview)["samples"]
    runs: dict[str, list[Run]] = {name: [] for name in ["Plait", *ways]}
    for _ in range(rounds):
        runs["Plait"].append(run_plait(settings, rank))
        for way in ways:
            with multiprocessing.get_context("spawn").Pool(1) as process:
                runs[way].append(process.apply(run_peer, (samples, rank, way)))

    print(f"\n{f'LoRA of rank {rank}' if rank else 'Full tuning'}, on {THREADS} threads")
    print(f"  {'':20}  s a step  Plait's lead   peak MB  first loss")
    ours = statistics.median(run.seconds for run in runs["Plait"])
    for name, each in runs.items():
        seconds = statistics.median(run.seconds for run in each)
        megabytes = max(run.peak_bytes for run in each) / 1e6
        figures = f"{seconds:9.2f} {seconds / ours:12.2f}x {megabytes:9.0f}"
        print(f"  {name:20} {figures} {each[0].first_loss:11.6f}", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=1, help="alternate, and take the medians")
    parser.add_argument("--compile", action="store_true", help="also time torch.compile")
    parser.add_argument("--ranks", type=int, nargs="*", default=[0, RANK], help="0: full tuning")
    parser.add_argument("--recompute", type=float, default=0, help="Plait's parallel.recompute")
    options = parser.parse_args()
    # Huge pages spare PyTorch most of its page faults.
    os.environ.setdefault("THP_MEM_ALLOC_ENABLE", "1")
    with tempfile.TemporaryDirectory() as scratch:
        records = Path(scratch) / "records.jsonl"
        write_records(records)
        settings = [
            f"model.pretrained={MODEL}",
            f"data={{train: {records}, packing: records, seq_len: {SEQUENCE}}}",
            f"train={{steps: {WARM_UP + STEPS}, global_batch: {BATCH}, threads: {THREADS}}}",
            *("train.device=cpu", "optimizer.lr=1e-5", f"parallel.recompute={options.recompute}"),
        ]
        ways = ["flattened", "one by one", *(["compiled"] if options.compile else [])]
        for rank in options.ranks:
            compare(settings, rank, ways, options.rounds)


if __name__ == "__main__":
    main()
