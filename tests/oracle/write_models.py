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
from small_models import (  # noqa: E402
    DEEPSEEK,
    GEMMA,
    GEMMA_2,
    GEMMA_4_MOE,
    GEMMA_4_SHARED,
    GPT2_OPTIONS,
    GPT_OSS,
    GRANITE,
    LINEAR_ROPE,
    LLAMA_3_ROPE,
    MINISTRAL,
    MIXTRAL,
    NEO,
    NEOX_ROPE,
    OLMO,
    OPT_350M,
    OTHER_DEEPSEEK,
    OTHER_YARN,
    PADDED,
    QWEN2_MOE,
    QWEN3_5,
    QWEN3_5_MOE,
    QWEN3_MOE,
    QWEN_WINDOW,
    SMOLLM_WINDOW,
    YARN,
    Case,
    gpt,
    llama,
    longrope,
    neox,
    opt,
)

FOLDER = Path(__file__).parent
VOCAB, STEPS, BATCH, SEQUENCE = 43, 6, 4, 19
# With the usual epsilon, Adam makes a full step of a gradient that is rounding alone.
ADAMW = {"lr": 3e-3, "eps": 1e-5}
PROMPTS = [[5, 42, 0, 24, 23, 17, 33, 34, 7, 9, 31, 16, 40, 8, 8, 27, 12, 38, 21], [41]]
NEW_TOKENS = 4

# Two layers are the fewest that a pipeline can cut.
GPT = {"n_layer": 2, "n_inner": 27, "n_positions": 24}
LLAMA = {"num_hidden_layers": 2, "hidden_size": 20, "intermediate_size": 27}
SMALL_NEOX = {"num_hidden_layers": 2, "intermediate_size": 27}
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
SMALL_OPT = {"num_hidden_layers": 2, "ffn_dim": 27, "max_position_embeddings": 24}
SHORT = {"max_position_embeddings": 48, "original_max_position_embeddings": 48}
# With layer_types, which an export always has, Transformers makes no use of these.
SUPERSEDED_KEYS = ["max_window_layers", "sliding_window_pattern", "_sliding_window_pattern"]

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
    Case(
        "llama_linear_padded", "llama", llama(2, 1, **LLAMA, **PADDED, rope_parameters=LINEAR_ROPE)
    ),
    Case("qwen2_yarn", "qwen2", llama(2, 1, **LLAMA, **QWEN_WINDOW, rope_parameters=YARN)),
    Case("qwen3", "qwen3", llama(4, 2, **LLAMA, **TIED, head_dim=6, rms_norm_eps=1e-2)),
    Case(
        "mistral_yarn",
        "mistral",
        llama(2, 1, **LLAMA, sliding_window=5, rope_parameters=OTHER_YARN),
    ),
    Case(
        "gemma3", "gemma3_text", llama(2, 1, **LLAMA, **GEMMA, head_dim=6, sliding_window_pattern=2)
    ),
    Case("phi3", "phi3", llama(2, 1, **LLAMA, **SHORT, sliding_window=5, pad_token_id=2)),
    Case("phi3_three_heads", "phi3", llama(3, 1, **LLAMA | {"hidden_size": 18}, **SHORT, **PADDED)),
    Case("phi3_short_rope", "phi3", llama(2, 1, **LLAMA, **PADDED, **longrope(3, 0.6, 32))),
    Case("phi3_long_rope", "phi3", llama(2, 1, **LLAMA, **PADDED, **longrope(3, 0.6, 16))),
    Case("smollm3", "smollm3", llama(2, 1, **LLAMA, **SMOLLM_WINDOW, **PADDED)),
    Case("gpt_neox", "gpt_neox", neox(2, 12, **SMALL_NEOX, rope_parameters=NEOX_ROPE)),
    Case("gpt_neox_in_turn", "gpt_neox", neox(2, 8, **SMALL_NEOX, use_parallel_residual=False)),
    Case("opt", "opt", opt(3, 6, **SMALL_OPT)),
    Case("opt_350m", "opt", opt(3, 6, **SMALL_OPT, **OPT_350M)),
    Case("starcoder2", "starcoder2", llama(2, 1, **LLAMA, sliding_window=5, norm_epsilon=1e-2)),
    Case("mixtral", "mixtral", llama(2, 1, **LLAMA, **MIXTRAL, sliding_window=5)),
    Case("qwen2_moe", "qwen2_moe", llama(2, 1, **LLAMA, **QWEN2_MOE)),
    Case("qwen3_moe", "qwen3_moe", llama(2, 1, **LLAMA, **QWEN3_MOE)),
    Case("qwen3_5", "qwen3_5_text", llama(2, 1, **LLAMA, **QWEN3_5, **TIED)),
    Case("qwen3_5_moe", "qwen3_5_moe_text", llama(4, 2, **LLAMA, **QWEN3_5_MOE)),
    Case("gpt_oss", "gpt_oss", llama(4, 2, **LLAMA, **GPT_OSS)),
    Case("deepseek_v3", "deepseek_v3", llama(4, 4, **LLAMA, **DEEPSEEK)),
    Case("deepseek_v3_plain", "deepseek_v3", llama(2, 2, **LLAMA, **OTHER_DEEPSEEK)),
    Case("gemma4", "gemma4_text", llama(2, 1, **LLAMA | GEMMA_4_SHARED)),
    Case("gemma4_moe", "gemma4_text", llama(4, 2, **LLAMA, **GEMMA_4_MOE)),
    Case("gemma2", "gemma2", llama(2, 1, **LLAMA, **GEMMA_2)),
    Case("olmo3", "olmo3", llama(2, 1, **LLAMA | OLMO)),
    Case("granite", "granite", llama(2, 1, **LLAMA, **GRANITE)),
    Case("ministral3", "ministral3", llama(2, 1, **LLAMA, **MINISTRAL)),
]
# These are also written as Transformers holds them in memory, with the experts stacked.
STACKED = ["mixtral", "qwen3_moe"]

TRAINING_CONFIG = f"""# Written by write_models.py: how Transformers trained each model.
model: {{dropout: 0}}
data: {{seq_len: {SEQUENCE}, shuffle: false}}
train: {{steps: {STEPS}, global_batch: {BATCH}, device: cpu, precision: fp32}}
optimizer: {{lr: {ADAMW["lr"]}, eps: {ADAMW["eps"]}, decay: constant}}
"""


def prompts_for(case: Case) -> list[list[int]]:
    """Transformers picks longrope's factors for each call, so all prompts must get the same."""
    return PROMPTS[:1] if "long_rope" in case.name else PROMPTS


def continuations(model: Any, prompts: list[list[int]]) -> tuple[list[list[int]], Any]:
    """The greedy ids after each prompt, and the logits that they were chosen from."""
    ids = [greedy(model, prompt, NEW_TOKENS) for prompt in prompts]
    with torch.no_grad():
        logits = torch.cat(
            [
                model(torch.tensor([prompt + new[:-1]])).logits[0, len(prompt) - 1 :]
                for prompt, new in zip(prompts, ids, strict=True)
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

    keys = [key for key in reading("") if key not in SUPERSEDED_KEYS]
    return [key for key in keys if reading(key) != reading("")]


def write_case(case: Case, tokens: Any) -> None:
    folder = FOLDER / "models" / case.name
    shutil.rmtree(folder, ignore_errors=True)
    model = case.make(vocab_size=VOCAB)
    model.save_pretrained(folder)
    (folder / "generation_config.json").unlink()
    if case.name in STACKED:
        model.save_pretrained(FOLDER / "stacked" / case.name, save_original_format=False)
        (FOLDER / "stacked" / case.name / "generation_config.json").unlink()

    ids, logits = continuations(model, prompts_for(case))
    batches = tokens.unfold(0, SEQUENCE + 1, SEQUENCE).split(BATCH)
    steps = train_with_adamw(model, (mean_loss(model, batch) for batch in batches), **ADAMW)
    trained_ids, trained_logits = continuations(model, prompts_for(case))

    save_file({"loaded": logits, "trained": trained_logits}, folder / "logits.safetensors")
    expected = {
        "prompts": prompts_for(case),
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
