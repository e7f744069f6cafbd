"""Has PyTorch train as the two examples with objectives of their own do.

Usage: scripts/peers-python tests/oracle/write_objectives.py, after write_models.py
"""

import json
import random
from typing import Any

import torch
import transformers
from torch.nn import functional
from write_fine_tuning import END, STEPS, batches_of
from write_models import ADAMW, VOCAB
from write_own_models import LLAMA, batches, new_folder, write_expected

# isort: split
from common import load, quiet_transformers, train_with_adamw

AHEAD_WEIGHT = 0.3


def write_reward_model() -> None:
    """Each step takes all pairs, and scores each document alone."""
    folder = new_folder("reward_model")
    torch.manual_seed(0)
    model = transformers.LlamaForSequenceClassification.from_pretrained(LLAMA, num_labels=1).eval()
    torch.nn.init.normal_(model.score.weight, std=0.3)
    model.config.pad_token_id = None
    model.save_pretrained(folder)
    dice = random.Random(0)

    def text() -> str:
        return "".join(chr(dice.randrange(32, VOCAB)) for _ in range(dice.randint(2, 8)))

    pairs = [{"prompt": text(), "chosen": text(), "rejected": text()} for _ in range(15)]
    (folder / "pairs.jsonl").write_text("".join(json.dumps(pair) + "\n" for pair in pairs))

    def scores(answer: str) -> Any:
        documents = ([*(pair["prompt"] + pair[answer]).encode(), END] for pair in pairs)
        return torch.cat([model(torch.tensor([ids])).logits[0] for ids in documents])

    reports = []

    def loss() -> Any:
        margins = scores("chosen") - scores("rejected")
        accuracy = (margins > 0).float().mean()
        reports.append({"reward_margin": margins.mean().item(), "reward_accuracy": accuracy.item()})
        return -functional.logsigmoid(margins).mean()

    steps = train_with_adamw(model, (loss() for _ in range(STEPS)), **ADAMW)
    write_expected(folder, steps=[a | b for a, b in zip(steps, reports, strict=True)])


def write_multi_token() -> None:
    model = load(LLAMA)
    model.ahead = torch.nn.Linear(model.config.hidden_size, model.config.hidden_size, bias=False)
    torch.nn.init.zeros_(model.ahead.weight)
    terms = []

    def loss(batch: Any) -> Any:
        def summed_loss(hidden: Any, targets: Any) -> Any:
            logits = model.lm_head(hidden).flatten(0, 1)
            return functional.cross_entropy(logits, targets.flatten(), reduction="sum")

        hidden = model.model(batch[:, :-1]).last_hidden_state
        ahead = hidden + functional.silu(model.ahead(hidden))
        count = batch[:, 1:].numel()
        next_loss = summed_loss(hidden, batch[:, 1:]) / count
        ahead_loss = AHEAD_WEIGHT * summed_loss(ahead[:, :-1], batch[:, 2:]) / count
        terms.append({"loss": next_loss.item(), "ahead_loss": ahead_loss.item()})
        return next_loss + ahead_loss

    samples = torch.cat(batches())
    tokens = torch.cat([samples[0, :1], samples[:, 1:].flatten()])
    steps = train_with_adamw(model, (loss(batch) for batch in batches_of(tokens)), **ADAMW)
    steps = [a | b for a, b in zip(steps, terms, strict=True)]
    write_expected(new_folder("multi_token"), steps=steps)


if __name__ == "__main__":
    quiet_transformers()
    torch.set_num_threads(1)
    write_reward_model()
    write_multi_token()
