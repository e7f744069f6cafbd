"""Has PEFT and Transformers write tests/oracle/adapters and tests/oracle/packing.

Usage: scripts/peers-python tests/oracle/write_fine_tuning.py

It starts from the models that write_models.py wrote.
"""

import json
import random
import shutil
import sys
from collections.abc import Iterable
from itertools import pairwise
from pathlib import Path
from typing import Any

import peft
import torch
from safetensors.torch import save_file
from write_models import ADAMW, BATCH, FOLDER, PROMPTS, SEQUENCE, VOCAB

sys.path.insert(0, str(Path(__file__).parents[2] / "benchmarks/transformers_peer"))
from common import load, mean_loss, quiet_transformers, train_with_adamw  # noqa: E402

STEPS = 12
END = 0
ALL = {"target_modules": "all-linear"}
STACKS = ["mlp.experts.gate_up_proj", "mlp.experts.down_proj"]
# By base model. BigCode and CodeGen store their QKV rows in orders of their own.
ADAPTERS: dict[str, dict[str, Any]] = {
    "llama_grouped_biased": {"r": 3, "lora_alpha": 7, **ALL},
    "gpt2": {"r": 2, "lora_alpha": 4, "fan_in_fan_out": True, **ALL},
    "phi3_three_heads": {"r": 4, "lora_alpha": 3, "use_rslora": True, **ALL},
    "qwen3": {"r": 2, "target_modules": ["v_proj", "up_proj"], "layers_to_transform": [1]},
    "gpt_bigcode_multi_head": {"r": 2, "lora_alpha": 2, "target_modules": r".*\.c_attn"},
    "codegen": {"r": 1, "lora_alpha": 2, "target_modules": ["qkv_proj", "fc_out"]},
    "mixtral": {"r": 3, "lora_alpha": 5, "target_modules": ["q_proj"], "target_parameters": STACKS},
    "qwen3_moe": {"r": 2, "lora_alpha": 2, "target_modules": [], "target_parameters": STACKS[:1]},
    "qwen3_5_moe": {"r": 2, "lora_alpha": 3, "target_modules": r".*attn\..*proj.*"},
    "deepseek_v3": {"r": 2, "lora_alpha": 3, "target_modules": r".*attn\..*proj.*"},
    "gpt_oss": {"r": 3, "lora_alpha": 3, "target_modules": ["q_proj", "o_proj"]},
    "gemma4_moe": {
        "r": 2,
        "lora_alpha": 3,
        "target_modules": r".*(attn|mlp)\..*_proj",
        "target_parameters": ["experts.gate_up_proj", "experts.down_proj"],
    },
}
# Rotary positions, learned ones, a window, and the delta rule.
PACKED = ["llama_grouped_biased", "gpt2", "gpt_neo", "qwen3_5_moe"]


def batches_of(tokens: Any) -> list[Any]:
    samples = tokens.unfold(0, SEQUENCE + 1, SEQUENCE)
    return list(samples[torch.arange(STEPS * BATCH) % len(samples)].split(BATCH))


def prompt_logits(model: Any) -> Any:
    with torch.no_grad():
        return model(torch.tensor(PROMPTS[:1])).logits[0]


def write_adapter(name: str, tokens: Any) -> None:
    folder = FOLDER / "adapters" / name
    torch.manual_seed(0)
    config = peft.LoraConfig(task_type="CAUSAL_LM", **ADAPTERS[name])
    model = peft.get_peft_model(load(FOLDER / "models" / name), config).eval()
    for key, parameter in model.named_parameters():
        if "lora_B" in key:
            torch.nn.init.normal_(parameter, std=0.05)
    model.peft_config["default"].base_model_name_or_path = None
    model.base_model.model.__dict__["name_or_path"] = None
    model.save_pretrained(folder)
    (folder / "README.md").unlink()

    loaded = prompt_logits(model)
    losses = (mean_loss(model, batch) for batch in batches_of(tokens))
    steps = train_with_adamw(model, losses, **ADAMW)
    save_file({"loaded": loaded, "trained": prompt_logits(model)}, folder / "logits.safetensors")
    save_file(peft.get_peft_model_state_dict(model), folder / "trained.safetensors")
    (folder / "expected.json").write_text(json.dumps({"prompt": PROMPTS[0], "steps": steps}) + "\n")


def loss_of_each_alone(model: Any, texts: Iterable[tuple[list[int], int]]) -> Any:
    """Each text comes with how many of its first tokens are no targets."""
    losses = []
    for ids, skipped in texts:
        logits = model(torch.tensor([ids[:-1]])).logits[0]
        each = torch.nn.functional.cross_entropy(logits, torch.tensor(ids[1:]), reduction="none")
        losses.append(each[skipped - 1 :])
    return torch.cat(losses).mean()


def separated(batch: Any) -> Iterable[tuple[list[int], int]]:
    """Each sample's documents. An end-of-text still predicts the token after it."""
    for sample in batch.tolist():
        starts = [place + 1 for place, token in enumerate(sample[:-2]) if token == END]
        for start, end in pairwise([0, *starts, SEQUENCE]):
            yield sample[start : end + 1], 1


def write_packing() -> None:
    folder = FOLDER / "packing"
    folder.mkdir()
    dice = random.Random(0)

    def text(most: int) -> str:
        """The bytes tokenizer gives these characters ids that the models have."""
        return "".join(chr(dice.randrange(32, VOCAB)) for _ in range(dice.randint(1, most)))

    pairs = [{"prompt": text(9), "completion": text(8)} for _ in range(41)]
    (folder / "pairs.jsonl").write_text("".join(json.dumps(pair) + "\n" for pair in pairs))
    records = [([*(p["prompt"] + p["completion"]).encode(), END], len(p["prompt"])) for p in pairs]
    tokens = torch.tensor([token for _ in range(40) for token in [*text(24).encode(), END]])
    tokens.numpy().astype("<u2").tofile(folder / "documents.bin")

    for name in PACKED:
        model = load(FOLDER / "models" / name)
        losses = (loss_of_each_alone(model, separated(batch)) for batch in batches_of(tokens))
        documents = train_with_adamw(model, losses, **ADAMW)
        model = load(FOLDER / "models" / name)
        losses = (loss_of_each_alone(model, records) for _ in range(3))
        whole_epochs = train_with_adamw(model, losses, **ADAMW)
        for packing, steps in {"documents": documents, "records": whole_epochs}.items():
            (folder / name / packing).mkdir(parents=True)
            (folder / name / packing / "expected.json").write_text(
                json.dumps({"steps": steps}) + "\n"
            )


def main() -> None:
    quiet_transformers()
    torch.set_num_threads(1)
    for name in ("adapters", "packing"):
        shutil.rmtree(FOLDER / name, ignore_errors=True)
    stored = bytearray((FOLDER / "tokens.bin").read_bytes())
    tokens = torch.frombuffer(stored, dtype=torch.int16).long()
    for name in ADAPTERS:
        write_adapter(name, tokens)
    write_packing()


if __name__ == "__main__":
    main()
