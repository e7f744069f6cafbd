"""Holds a real model in NF4 to bitsandbytes, and tunes it with and without.

Usage: scripts/peers-python benchmarks/transformers_peer/nf4.py [CONFIG] [KEY=VALUE...]

The default is examples/fine-tune. The model must be a Llama or like one.
"""

import json
import os
import sys
import tempfile
from pathlib import Path
from statistics import median

import torch
import yaml
from bitsandbytes.functional import dequantize_4bit, quantize_4bit
from common import Score, load, plait, prompt_flags, quiet_transformers
from safetensors.torch import load_file

ROOT = Path(__file__).parents[2]
PROMPT = list(range(1000, 1400, 7))


def check_values(name: str, scratch: Path, score: Score) -> None:
    file = scratch / "logits.safetensors"
    flags = ["--max-new-tokens", 0, "--logits", file, *prompt_flags([PROMPT])]
    plait("generate", f"model.pretrained={name}", "lora.quantize=nf4", "train.device=cpu", *flags)
    (ours,) = load_file(file).values()
    model = load(name)
    with torch.no_grad():
        plain = model(torch.tensor([PROMPT])).logits[0]
        for module in model.model.layers.modules():
            if isinstance(module, torch.nn.Linear):
                module.weight.copy_(
                    dequantize_4bit(*quantize_4bit(module.weight, quant_type="nf4"))
                )
        theirs = model(torch.tensor([PROMPT])).logits[0]
    largest = theirs.abs().max()
    print(f"NF4 moves the logits by {(plain - theirs).abs().max() / largest:.1e} of the largest.")
    score.within("logits, relative", float((ours - theirs).abs().max() / largest), 2e-5)


def tune(settings: list[str], run: Path) -> None:
    plait("train", *settings, f"output={run}")
    steps = [json.loads(line) for line in (run / "metrics.jsonl").read_text().splitlines()]
    loss = min(step["val_loss"] for step in steps if "val_loss" in step)
    speed = median(step["tokens_per_s"] for step in steps)
    peak = steps[-1]["peak_memory_bytes"] / 1e6
    print(f"{run.name}: validation loss {loss:.4f}, {speed:,.0f} tokens/s, peak {peak:,.0f} MB")


def main() -> int:
    if len(sys.argv) == 1:
        os.chdir(ROOT)
    settings = sys.argv[1:] or ["examples/fine-tune/fine-tune.yaml"]
    quiet_transformers()
    score = Score()
    with tempfile.TemporaryDirectory() as name:
        scratch = Path(name)
        for quantize in ("none", "nf4"):
            tune([*settings, f"lora.quantize={quantize}"], scratch / quantize)
        config = yaml.safe_load((scratch / "none/config.yaml").read_text())
        check_values(config["model"]["pretrained"], scratch, score)
    return int(score.exit_status())


if __name__ == "__main__":
    sys.exit(main())
