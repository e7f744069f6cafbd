"""Trains a small random Llama with DPO in Plait and in TRL's own trainer, and compares each step.

Usage: scripts/peers-python benchmarks/transformers_peer/dpo.py

The tokenizer is SmolLM2's. Each step takes all pairs, so that packing them changes nothing.
"""

import json
import sys
import tempfile
from pathlib import Path
from typing import Any

import torch
import transformers
from common import Score, load, plait, plait_json, quiet_transformers
from trl_trainer import logged_steps, make_trainer, plait_settings

TOKENIZER = "HuggingFaceTB/SmolLM2-135M-Instruct"
STEPS, LR, EPS = 12, 3e-3, 1e-6
# Plait's names, and TRL's.
METRICS = {
    "loss": "loss",
    "reward_margin": "rewards/margins",
    "reward_accuracy": "rewards/accuracies",
}
TEXTS = [
    ("The sky is", "blue.", "green, I think."),
    ("What is two and two?", "It is four.", "It is five."),
    ("Name a metal.", "Copper is one.", "No."),
    ("Say: the sky is", "green, I think.", "blue."),
]
# TRL also counts what a template writes after a turn's end token, such as ChatML's line break, and
# Plait does not. This one writes the break before the next turn.
TEMPLATE = (
    "{% for m in messages %}{{ '\\n<|im_start|>' + m.role + '\\n' + m.content + '<|im_end|>' }}"
    "{% endfor %}{% if add_generation_prompt %}{{ '\\n<|im_start|>assistant\\n' }}{% endif %}"
)


def as_strings(prompt: str, chosen: str, rejected: str) -> dict[str, Any]:
    return {"prompt": prompt, "chosen": f" {chosen}", "rejected": f" {rejected}"}


def as_conversations(prompt: str, chosen: str, rejected: str) -> dict[str, Any]:
    return {
        "prompt": [{"role": "user", "content": prompt}],
        "chosen": [{"role": "assistant", "content": chosen}],
        "rejected": [{"role": "assistant", "content": rejected}],
    }


def write_model(folder: Path) -> None:
    tokenizer = transformers.AutoTokenizer.from_pretrained(TOKENIZER)
    tokenizer.chat_template = TEMPLATE
    tokenizer.save_pretrained(folder)
    config = transformers.AutoConfig.from_pretrained(TOKENIZER)
    config.update({"num_hidden_layers": 2, "hidden_size": 16, "intermediate_size": 32})
    config.update({"num_attention_heads": 2, "num_key_value_heads": 1, "head_dim": 8})
    torch.manual_seed(0)
    model = transformers.AutoModelForCausalLM.from_config(config, dtype=torch.float32)
    model.save_pretrained(folder)


def compare(model: Path, pairs: list[Any], scratch: Path, score: Score) -> None:
    records, run = scratch / "pairs.jsonl", scratch / "run"
    records.write_text("".join(json.dumps(pair) + "\n" for pair in pairs))
    settings = [f"model.pretrained={model}", f"data.train={records}"]
    samples = plait_json("preview", *settings)["train"]["samples"]
    settings += [f"train.steps={STEPS}", f"train.global_batch={samples}", f"output={run}"]
    plait("train", *settings, *plait_settings(LR, EPS))
    ours = [json.loads(line) for line in (run / "metrics.jsonl").read_text().splitlines()]

    options = {"max_steps": STEPS, "learning_rate": LR, "adam_epsilon": EPS}
    options["per_device_train_batch_size"] = len(pairs)
    trainer = make_trainer(load(model), pairs, scratch, None, **options)
    trainer.train()
    theirs = logged_steps(trainer)
    score.equal("steps", len(ours), len(theirs))
    for name, key in METRICS.items():
        worst = max(abs(a[name] - b[key]) for a, b in zip(ours, theirs, strict=True))
        score.within(f"{name}, {ours[0][name]:.4f} to {ours[-1][name]:.4f}", worst, 2e-5)


def main() -> int:
    quiet_transformers()
    score = Score()
    with tempfile.TemporaryDirectory() as model:
        write_model(Path(model))
        for name, shape in {"Strings": as_strings, "Conversations": as_conversations}.items():
            print(name)
            with tempfile.TemporaryDirectory() as scratch:
                compare(Path(model), [shape(*texts) for texts in TEXTS], Path(scratch), score)
    return int(score.exit_status())


if __name__ == "__main__":
    sys.exit(main())
