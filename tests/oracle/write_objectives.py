"""Has PyTorch train with DPO, with a teacher and as two examples do, and score choices.

Usage: scripts/peers-python tests/oracle/write_objectives.py, after write_models.py
"""

import copy
import json
import random
from pathlib import Path
from typing import Any

import torch
import transformers
from torch.nn import functional
from write_fine_tuning import END, STEPS, batches_of
from write_models import ADAMW, FOLDER, VOCAB
from write_own_models import LLAMA, batches, new_folder, write_expected

# isort: split
from common import load, quiet_transformers, train_with_adamw

AHEAD_WEIGHT = 0.3
BETA = 0.25
# By folder: the teacher, the temperature and the share.
TEACHERS = {"distill": ("gpt2", 2.0, 0.75), "distill_alone": ("qwen2_moe", 1.0, 1.0)}


def random_text(dice: random.Random, longest: int = 8) -> str:
    return "".join(chr(dice.randrange(32, VOCAB)) for _ in range(dice.randint(2, longest)))


def write_records(path: Path, records: list[dict[str, Any]]) -> None:
    path.write_text("".join(json.dumps(record) + "\n" for record in records))


def score(model: Any, context: str, continuation: list[int]) -> Any:
    """The sum of the continuation's log-probabilities, with nothing else in the batch."""
    ids = torch.tensor([*context.encode(), *continuation])
    log_p = model(ids[None, :-1]).logits[0].log_softmax(-1).gather(1, ids[1:, None])
    return log_p[-len(continuation) :].sum()


def token_batches() -> Any:
    samples = torch.cat(batches())
    return batches_of(torch.cat([samples[0, :1], samples[:, 1:].flatten()]))


def write_reward_model() -> None:
    """Each step takes all pairs, and scores each document alone."""
    folder = new_folder("reward_model")
    torch.manual_seed(0)
    model = transformers.LlamaForSequenceClassification.from_pretrained(LLAMA, num_labels=1).eval()
    torch.nn.init.normal_(model.score.weight, std=0.3)
    model.config.pad_token_id = None
    model.save_pretrained(folder)
    dice = random.Random(0)
    keys = ["prompt", "chosen", "rejected"]
    pairs = [{key: random_text(dice) for key in keys} for _ in range(15)]
    write_records(folder / "pairs.jsonl", pairs)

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

    steps = train_with_adamw(model, (loss(batch) for batch in token_batches()), **ADAMW)
    steps = [a | b for a, b in zip(steps, terms, strict=True)]
    write_expected(new_folder("multi_token"), steps=steps)


def write_dpo(name: str, base: Path, reference_folder: Path | None) -> None:
    """Each step takes all of the reward model's pairs."""
    lines = (FOLDER / "reward_model/pairs.jsonl").read_text().splitlines()
    pairs = [json.loads(line) for line in lines]
    model = load(base)
    reference = load(reference_folder) if reference_folder else copy.deepcopy(model)

    def log_ratios(of: Any) -> Any:
        def answer(pair: dict[str, str], key: str) -> Any:
            return score(of, pair["prompt"], [*pair[key].encode(), END])

        return torch.stack([answer(pair, "chosen") - answer(pair, "rejected") for pair in pairs])

    with torch.no_grad():
        under_reference = log_ratios(reference)
    margins = []

    def loss() -> Any:
        margins.append(BETA * (log_ratios(model) - under_reference))
        return -functional.logsigmoid(margins[-1]).mean()

    steps = train_with_adamw(model, (loss() for _ in range(STEPS)), **ADAMW)
    for step, margin in zip(steps, margins, strict=True):
        step["reward_margin"] = margin.mean().item()
        # Under its own first weights every margin is 0, which rounding may put on either side.
        if margin.any():
            step["reward_accuracy"] = (margin > 0).float().mean().item()
    write_expected(new_folder(name), steps=steps, first_margins=margins[0].tolist())


def write_distill(name: str, teacher_name: str, temperature: float, share: float) -> None:
    model, teacher = load(LLAMA), load(FOLDER / "models" / teacher_name)

    def loss(batch: Any) -> Any:
        logits = model(batch[:, :-1]).logits.flatten(0, 1)
        with torch.no_grad():
            wanted = teacher(batch[:, :-1]).logits.flatten(0, 1)
        log_p, log_q = ((x / temperature).log_softmax(-1) for x in (logits, wanted))
        divergence = functional.kl_div(log_p, log_q, log_target=True, reduction="batchmean")
        cross_entropy = functional.cross_entropy(logits, batch[:, 1:].flatten())
        return share * temperature**2 * divergence + (1 - share) * cross_entropy

    steps = train_with_adamw(model, (loss(batch) for batch in token_batches()), **ADAMW)
    write_expected(new_folder(name), steps=steps)


def write_questions() -> None:
    folder = new_folder("questions")
    dice = random.Random(1)
    model = load(LLAMA)
    questions: list[dict[str, Any]] = []
    for _ in range(23):
        choices = [random_text(dice, 6) for _ in range(dice.randint(2, 5))]
        answer = dice.randrange(len(choices))
        questions.append({"context": random_text(dice, 20), "choices": choices, "answer": answer})
    write_records(folder / "questions.jsonl", questions)
    with torch.no_grad():
        scores = [
            [score(model, q["context"], [*choice.encode()]).item() for choice in q["choices"]]
            for q in questions
        ]

    def accuracy(by_length: bool) -> float:
        right = 0
        for question, own in zip(questions, scores, strict=True):
            lengths = [len(choice) if by_length else 1 for choice in question["choices"]]
            right += (torch.tensor(own) / torch.tensor(lengths)).argmax() == question["answer"]
        return int(right) / len(questions)

    write_expected(
        folder, scores=scores, accuracy=accuracy(False), accuracy_by_length=accuracy(True)
    )


if __name__ == "__main__":
    quiet_transformers()
    torch.set_num_threads(1)
    write_reward_model()
    write_multi_token()
    write_dpo("dpo", LLAMA, None)
    write_dpo("dpo_other_reference", FOLDER / "models/gpt_neo", LLAMA)
    for folder_name, settings in TEACHERS.items():
        write_distill(folder_name, *settings)
    write_questions()
