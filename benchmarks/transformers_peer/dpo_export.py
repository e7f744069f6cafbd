"""Exports a finished DPO run, and has Transformers reproduce its held-out reward margins.

Usage: scripts/peers-python benchmarks/transformers_peer/dpo_export.py RUN

Run it in the folder where the run was started. The held-out pairs must be in JSON Lines, each with
a `prompt` that its answers do not repeat.
"""

import argparse
import json
import sys
import tempfile
from pathlib import Path
from statistics import mean
from typing import Any

import torch
import transformers
import yaml
from common import Score, load, plait, plait_json, quiet_transformers


def tokens_of(tokenizer: Any, prompt: Any, answer: Any) -> tuple[list[int], int]:
    """The ids up to the answer's end token, and how many of them are the prompt's."""
    if isinstance(prompt, str):
        ids = [*tokenizer(prompt + answer).input_ids, tokenizer.eos_token_id]
        return ids, len(tokenizer(prompt).input_ids)
    start = len(tokenizer.apply_chat_template(prompt, add_generation_prompt=True).input_ids)
    ids = tokenizer.apply_chat_template(prompt + answer).input_ids
    return ids[: ids.index(tokenizer.eos_token_id, start) + 1], start


def log_ratios(folder: Path, tokenizer: Any, pairs: list[Any]) -> Any:
    """log p(chosen) - log p(rejected) for each pair, with each answer alone in its batch."""
    model = load(folder)

    def log_p(pair: Any, answer: str) -> Any:
        ids, start = tokens_of(tokenizer, pair["prompt"], pair[answer])
        with torch.no_grad():
            # In fp32, PyTorch's softmax loses the smallest terms of a large vocabulary.
            logits = model(torch.tensor([ids[:-1]])).logits[0, start - 1 :].double()
        return logits.log_softmax(-1).gather(1, torch.tensor(ids[start:])[:, None]).sum()

    return torch.stack([log_p(pair, "chosen") - log_p(pair, "rejected") for pair in pairs])


def check(run: Path, scratch: Path, score: Score) -> None:
    config = yaml.safe_load((run / "config.yaml").read_text())
    per_record, tuned, reference = (scratch / name for name in ("pairs.jsonl", "tuned", "first"))
    settings = [run / "config.yaml", f"model.pretrained={run}", "data.tasks=[]"]
    result = plait_json("eval", *settings, "--per-record", per_record)
    ours = [json.loads(line) for line in per_record.read_text().splitlines()]
    files = {name: Path(name).read_text().splitlines() for name in {line["file"] for line in ours}}
    pairs = [json.loads(files[line["file"]][line["record"] - 1]) for line in ours]

    plait("export", run, tuned)
    first = config["dpo"]["reference"] or config["model"]["pretrained"]
    # Transformers reads a folder or a name on the hub as it is, but not a run or a checkpoint.
    if Path(first).is_dir() and not (Path(first) / "config.json").exists():
        plait("export", first, reference)
    else:
        reference = first
    tokenizer = transformers.AutoTokenizer.from_pretrained(tuned)
    differences = log_ratios(tuned, tokenizer, pairs) - log_ratios(reference, tokenizer, pairs)
    margins = (config["dpo"]["beta"] * differences).tolist()

    print(f"{len(pairs)} held-out pairs, in Plait and in Transformers")
    theirs = {"reward_margin": mean(margins), "reward_accuracy": mean(m > 0 for m in margins)}
    for name, figure in theirs.items():
        what = f"{name}, {result[name]:.6f} and {figure:.6f}"
        score.within(what, abs(result[name] - figure), 2e-5)
    # A margin is a difference of four sums, each of tens of nats in fp32.
    worst = max(abs(line["reward_margin"] - m) for line, m in zip(ours, margins, strict=True))
    score.within("each pair's margin", worst, 1e-4)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("run", type=Path)
    run = parser.parse_args().run
    quiet_transformers()
    score = Score()
    with tempfile.TemporaryDirectory() as scratch:
        check(run, Path(scratch), score)
    return int(score.exit_status())


if __name__ == "__main__":
    sys.exit(main())
