"""Checks real weights against Transformers, and tunes the first model on a text.

Usage: scripts/peers-python benchmarks/transformers_peer/pretrained.py TEXT [--models NAME...]
"""

import argparse
import sys
import tempfile
from pathlib import Path
from typing import Any

import torch
import transformers
from common import Score, greedy, load, mean_loss, plait, plait_json, quiet_transformers

SEQUENCE, VALIDATION = 64, 0.01
TUNING = [
    f"data={{validation: {VALIDATION}, seq_len: {SEQUENCE}}}",
    "train={steps: 20, global_batch: 4}",
    "optimizer={lr: 1.0e-4, warmup_steps: 2}",
    "parallel.tensor.size=2",
]
PROMPTS = ["The capital of France is", "def café(x):\n    # 日本語 😀\n    return"]
NEW_TOKENS = 24


def validation_loss(model: Any, ids: list[int]) -> float:
    held_out = torch.tensor(ids[len(ids) - int(VALIDATION * len(ids)) :])
    samples = held_out.unfold(0, SEQUENCE + 1, SEQUENCE)
    with torch.no_grad():
        total = sum(mean_loss(model, batch).item() * len(batch) for batch in samples.split(8))
    return float(total / len(samples))


def compare(score: Score, ours: Path | str, theirs: Path | str, text: Path) -> float:
    """Compares Plait on the model `ours` with Transformers on `theirs`, and returns the loss."""
    model, tokenizer = load(theirs), transformers.AutoTokenizer.from_pretrained(theirs)
    source = f"model.pretrained={ours}"
    data = [f"data.train={text}", f"data.validation={VALIDATION}", f"data.seq_len={SEQUENCE}"]
    loss = plait_json("eval", source, *data)["loss"]
    ids = tokenizer(text.read_bytes().decode("utf-8-sig"), add_special_tokens=False).input_ids
    expected = validation_loss(model, ids)
    score.within(f"validation loss {loss:.5f} and {expected:.5f}", abs(loss - expected), 1e-4)

    flags = [word for prompt in PROMPTS for word in ("--prompt", prompt)]
    options = ["--max-new-tokens", NEW_TOKENS, "--temperature", 0, "--ignore-eos"]
    result = plait_json("generate", source, *flags, *options)
    new_ids = [greedy(model, tokenizer(prompt).input_ids, NEW_TOKENS) for prompt in PROMPTS]
    score.equal("greedy ids", result["ids"], new_ids)
    texts = [tokenizer.decode(new, clean_up_tokenization_spaces=False) for new in new_ids]
    score.equal("greedy text", result["text"], texts)
    return expected


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("text", type=Path, help="a UTF-8 text of about a megabyte")
    real = ["openai-community/gpt2", "HuggingFaceTB/SmolLM2-135M-Instruct"]
    real += ["EleutherAI/pythia-70m", "EleutherAI/gpt-neo-125m"]
    parser.add_argument("--models", nargs="+", default=real, help="the first is fine-tuned")
    options = parser.parse_args()
    quiet_transformers()
    score = Score()
    losses = []
    for name in options.models:
        print(name)
        losses.append(compare(score, name, name, options.text))

    print(f"{options.models[0]}, fine-tuned on two ranks and exported")
    with tempfile.TemporaryDirectory() as scratch:
        run, exported = Path(scratch) / "run", Path(scratch) / "exported"
        overrides = [f"model.pretrained={options.models[0]}", f"data.train={options.text}"]
        plait("train", *TUNING, *overrides, f"output={run}", ranks=2)
        plait("export", run, exported)
        tuned = compare(score, run, exported, options.text)
    score.holds("the loss fell", tuned < losses[0], f"{losses[0]:.4f} to {tuned:.4f}")
    return int(score.exit_status())


if __name__ == "__main__":
    sys.exit(main())
