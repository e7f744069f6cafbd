"""What the comparisons with Transformers share: running Plait, and keeping score."""

import json
import os
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import torch
import transformers

PROGRAM = Path(os.environ.get("PLAIT", Path(__file__).parents[2] / "build/plait"))


def quiet_transformers() -> None:
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()


def plait(*arguments: object, ranks: int = 1, program: Path = PROGRAM) -> str:
    """Runs a command, and returns its standard output."""
    command = [str(program), *map(str, arguments)]
    if ranks > 1:
        as_root = ["--allow-run-as-root"] if os.geteuid() == 0 else []
        options = ["-n", str(ranks), "--oversubscribe", "--bind-to", "none", *as_root]
        command = ["mpirun", *options, *command]
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    if done.returncode != 0:
        sys.exit(f"{' '.join(command)[:2000]}\nexited with {done.returncode}:\n{done.stderr}")
    return done.stdout


def plait_json(command: str, *arguments: object, ranks: int = 1) -> Any:
    settings = ["train.device=cpu", "train.precision=fp32"]
    return json.loads(plait(command, *settings, *arguments, "--json", ranks=ranks))


def prompt_flags(prompts: list[list[int]]) -> list[str]:
    return [word for ids in prompts for word in ("--prompt-ids", ",".join(map(str, ids)))]


def load(folder: Path | str, auto_class: Any = transformers.AutoModelForCausalLM) -> Any:
    """Loads a folder in fp32, and insists that its weights are exactly the model's."""
    model, report = auto_class.from_pretrained(
        folder, dtype=torch.float32, output_loading_info=True, experts_implementation="eager"
    )
    # Old files hold attention masks, which are no weights.
    masks = (".attention.bias", ".attention.masked_bias")
    report["unexpected_keys"] = [
        key for key in report["unexpected_keys"] if not key.endswith(masks)
    ]
    if any(report.values()):
        sys.exit(f"Transformers does not load {folder} cleanly: {report}")
    return model.eval()


def greedy(model: Any, prompt: list[int], count: int) -> list[int]:
    """The next `count` ids, whether or not end-of-text is among them."""
    ids = torch.tensor([prompt])
    model.generation_config = transformers.GenerationConfig()
    out = model.generate(ids, attention_mask=torch.ones_like(ids), max_new_tokens=count)
    return list(out[0, len(prompt) :].tolist())


def mean_loss(model: Any, samples: Any) -> Any:
    """Each row of `samples` is a sequence and one more token."""
    logits = model(samples[:, :-1]).logits
    return torch.nn.functional.cross_entropy(logits.flatten(0, 1), samples[:, 1:].flatten())


def train_with_adamw(model: Any, losses: Iterator[Any], **options: float) -> list[dict[str, float]]:
    """Steps on each loss, with Plait's defaults but for `options`. Returns the metrics."""
    parameters = list(model.parameters())
    groups = [
        {"params": [p for p in parameters if p.dim() >= 2], "weight_decay": 0.1},
        {"params": [p for p in parameters if p.dim() < 2], "weight_decay": 0.0},
    ]
    optimizer = torch.optim.AdamW(groups, betas=(0.9, 0.95), **options)
    steps = []
    for loss in losses:
        optimizer.zero_grad()
        loss.backward()
        norm = torch.nn.utils.clip_grad_norm_(parameters, 1.0)
        optimizer.step()
        steps.append({"loss": loss.item(), "grad_norm": norm.item()})
    return steps


class Score:
    """Prints each check as it is made."""

    def __init__(self) -> None:
        self.checks = 0
        self.failures = 0

    def holds(self, what: str, passed: bool, detail: str) -> None:
        self.checks += 1
        self.failures += not passed
        print(f"  {what:44} {detail:28} {'ok' if passed else 'FAILED'}", flush=True)

    def within(self, what: str, difference: float, limit: float) -> None:
        self.holds(what, difference <= limit, f"{difference:.1e} (limit {limit:.0e})")

    def equal(self, what: str, ours: object, theirs: object) -> None:
        self.holds(what, ours == theirs, "equal" if ours == theirs else f"{ours!r} for {theirs!r}")

    def exit_status(self) -> int:
        print(f"{self.checks - self.failures} of {self.checks} checks passed.")
        return 1 if self.failures else 0
