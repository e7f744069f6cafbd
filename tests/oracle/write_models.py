"""Has Transformers write the tiny random models of tests/oracle/models, and what they compute.

Usage: scripts/peers-python tests/oracle/write_models.py [NAME...]

To cover another family or option, add a line to CASES. The tests find every folder.
"""

import argparse
import json
import shutil
import sys
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import save_file

sys.path.insert(0, str(Path(__file__).parents[2] / "benchmarks/transformers_peer"))
from common import greedy, mean_loss, quiet_transformers, train_with_adamw  # noqa: E402
from small_models import GPT2_OPTIONS, LLAMA_3_ROPE, NEO, Case, gpt, llama  # noqa: E402

FOLDER = Path(__file__).parent
VOCAB, STEPS, BATCH, SEQUENCE = 43, 6, 4, 19
# With the usual epsilon, Adam makes a full step of a gradient that is rounding alone.
ADAMW = {"lr": 3e-3, "eps": 1e-5}
PROMPTS = [[5, 42, 0, 24, 23, 17, 33, 34, 7, 9, 31, 16, 40, 8, 8, 27, 12, 38, 21], [41]]
NEW_TOKENS = 4

# Two layers are the fewest that a pipeline can cut.
GPT = {"n_layer": 2, "n_inner": 27, "n_positions": 24}
LLAMA = {"num_hidden_layers": 2, "hidden_size": 20, "intermediate_size": 27}
SMALL_NEO = {
    "num_layers": 2,
    "num_heads": 3,
    "hidden_size": 21,
    "intermediate_size": 27,
    "attention_types": [[["global", "local"], 1]],
}
TIED = {"tie_word_embeddings": True}
BIASED = {"attention_bias": True, "mlp_bias": True}
# An epsilon this large changes the logits, so the tests see whether it is read.
WIDE_EPSILON = {"layer_norm_epsilon": 1e-2}

CASES = [
    Case("gpt2", "gpt2", gpt(3, 6, **GPT)),
    Case("gpt2_untied", "gpt2", gpt(4, 5, **GPT, **GPT2_OPTIONS, **WIDE_EPSILON)),
    Case("gpt_neo", "gpt_neo", NEO | SMALL_NEO | WIDE_EPSILON),
    Case("gptj", "gptj", gpt(2, 10, **GPT, **WIDE_EPSILON, rotary_dim=6)),
    Case("codegen", "codegen", gpt(8, 4, **GPT, rotary_dim=2)),
    Case("gpt_bigcode_multi_query", "gpt_bigcode", gpt(3, 6, **GPT)),
    Case("gpt_bigcode_multi_head", "gpt_bigcode", gpt(3, 6, **GPT, multi_query=False)),
    Case("llama", "llama", llama(2, 2, **LLAMA, rms_norm_eps=1e-2)),
    Case("llama_grouped_biased", "llama", llama(4, 2, **LLAMA, **BIASED, head_dim=6)),
    Case("llama_3_rope_tied", "llama", llama(2, 1, **LLAMA, **TIED, rope_parameters=LLAMA_3_ROPE)),
]

TRAINING_CONFIG = f"""# Written by write_models.py: how Transformers trained each model.
model: {{dropout: 0}}
data: {{seq_len: {SEQUENCE}, shuffle: false}}
train: {{steps: {STEPS}, global_batch: {BATCH}, device: cpu, precision: fp32}}
optimizer: {{lr: {ADAMW["lr"]}, eps: {ADAMW["eps"]}, decay: constant}}
"""


def continuations(model: Any) -> tuple[list[list[int]], Any]:
    """The greedy ids after each prompt, and the logits that they were chosen from."""
    ids = [greedy(model, prompt, NEW_TOKENS) for prompt in PROMPTS]
    with torch.no_grad():
        logits = torch.cat(
            [
                model(torch.tensor([prompt + new[:-1]])).logits[0, len(prompt) - 1 :]
                for prompt, new in zip(PROMPTS, ids, strict=True)
            ]
        )
    best, second = logits.topk(2).values.unbind(1)
    assert (best - second).min() > 1e-4, "Rounding could change a greedy id. Change a size."
    return ids, logits


def needed_keys(model: Any, folder: Path) -> list[str]:
    """The keys of config.json without which Transformers would read it differently."""

    def reading(left_out: str) -> Any:
        config = json.loads((folder / "config.json").read_text())
        config.pop(left_out, None)
        try:
            return type(model.config).from_dict(config).to_dict()
        except Exception:  # The sizes that remain contradict each other.
            return None

    return [key for key in reading("") if reading(key) != reading("")]


def write_case(case: Case, tokens: Any) -> None:
    folder = FOLDER / "models" / case.name
    shutil.rmtree(folder, ignore_errors=True)
    model = case.make(vocab_size=VOCAB)
    model.save_pretrained(folder)
    (folder / "generation_config.json").unlink()

    ids, logits = continuations(model)
    batches = tokens.unfold(0, SEQUENCE + 1, SEQUENCE).split(BATCH)
    steps = train_with_adamw(model, (mean_loss(model, batch) for batch in batches), **ADAMW)
    trained_ids, trained_logits = continuations(model)

    save_file({"loaded": logits, "trained": trained_logits}, folder / "logits.safetensors")
    expected = {
        "prompts": PROMPTS,
        "ids": {"loaded": ids, "trained": trained_ids},
        "steps": steps,
        "needed_keys": needed_keys(model, folder),
    }
    (folder / "expected.json").write_text(json.dumps(expected) + "\n")


def main() -> None:
    cases = {case.name: case for case in CASES}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("name", nargs="*", help=f"of {', '.join(cases)}; default: all")
    chosen = parser.parse_args().name or list(cases)
    if unknown := set(chosen) - set(cases):
        parser.error(f"there is no model {unknown.pop()}")
    quiet_transformers()
    torch.set_num_threads(1)
    count = STEPS * BATCH * SEQUENCE + 1
    tokens = torch.randint(VOCAB, (count,), generator=torch.Generator().manual_seed(1))
    tokens.numpy().astype("<u2").tofile(FOLDER / "tokens.bin")
    (FOLDER / "train.yaml").write_text(TRAINING_CONFIG)
    for name in chosen:
        write_case(cases[name], tokens)


if __name__ == "__main__":
    main()
