"""Checks examples/roberta against Transformers on the real weights, before and after training.

Usage: scripts/peers-python benchmarks/transformers_peer/roberta.py [PROGRAM]
"""

import argparse
import sys
import tempfile
from pathlib import Path
from typing import Any

import torch
import transformers
from common import PROGRAM, Score, load, plait, prompt_flags, quiet_transformers
from safetensors.torch import load_file

MODEL = "FacebookAI/roberta-base"
TEXTS = [
    "The capital of France is <mask>.",
    "Each rank holds a <mask> of the weights, and café, 日本語 and 😀 are text too. " * 12,
]
TRAINING = ["data.seq_len=32", "train.steps=3", "train.global_batch=4", "optimizer.lr=1e-5"]


def check_logits(
    score: Score, program: Path, source: Path | str, model: Any, ranks: int = 1
) -> None:
    prompts = transformers.AutoTokenizer.from_pretrained(MODEL)(TEXTS).input_ids
    with tempfile.TemporaryDirectory() as scratch:
        file = Path(scratch) / "logits.safetensors"
        plait(
            *["generate", f"model.pretrained={source}", f"parallel.tensor.size={ranks}"],
            *["train.device=cpu", *prompt_flags(prompts), "--max-new-tokens", 0, "--logits", file],
            ranks=ranks,
            program=program,
        )
        ours = load_file(file)
    for index, ids in enumerate(prompts):
        with torch.no_grad():
            theirs = model(torch.tensor([ids])).logits[0]
        difference = (ours[str(index)] - theirs).abs().max().item()
        score.within(f"logits of {len(ids)} tokens, tensor {ranks}", difference, 1e-4)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    built = PROGRAM.parent / "tests/oracle/roberta"
    parser.add_argument("program", type=Path, nargs="?", default=built)
    program = parser.parse_args().program
    quiet_transformers()
    score = Score()
    print(MODEL)
    pretrained = transformers.AutoModelForMaskedLM.from_pretrained(MODEL).eval()
    for ranks in (1, 3):
        check_logits(score, program, MODEL, pretrained, ranks)

    print("Trained on 2 x 2 x 2 ranks, and exported")
    with tempfile.TemporaryDirectory() as scratch:
        run, exported = Path(scratch) / "run", Path(scratch) / "exported"
        layout = ["parallel.pipeline.size=2", "parallel.tensor.size=2", "train.device=cpu"]
        settings = [f"model.pretrained={MODEL}", *TRAINING, *layout, f"output={run}"]
        plait("train", *settings, ranks=8, program=program)
        plait("export", run, exported, program=program)
        check_logits(score, program, run, load(exported, transformers.AutoModelForMaskedLM))
    return int(score.exit_status())


if __name__ == "__main__":
    sys.exit(main())
