"""Has PEFT write tests/oracle/peft: folders that hold more than the adapters of linear layers.

Usage: scripts/peers-python tests/oracle/write_peft_folders.py

It starts from the models that write_models.py and write_own_models.py wrote.
"""

import json
import shutil
import sys
from pathlib import Path
from typing import Any

import peft
import torch
from safetensors.torch import save_file
from write_models import FOLDER, VOCAB

sys.path.insert(0, str(Path(__file__).parents[2] / "benchmarks/transformers_peer"))
from common import load, quiet_transformers  # noqa: E402

UNTIED, TIED, GPT2 = "models/llama", "models/llama_3_rope_tied", "models/gpt2"
QUERIES = ["q_proj"]
ENDS = ["embed_tokens", "lm_head"]
ADDED = [VOCAB, VOCAB + 1, VOCAB + 2]
# The base, by how many ids it is resized, and PEFT's options.
CASES: dict[str, tuple[str, int, dict[str, Any]]] = {
    "head": (UNTIED, 0, {"target_modules": [*QUERIES, "lm_head"]}),
    "tied_head": (TIED, 0, {"target_modules": [*QUERIES, "lm_head"]}),
    "grown": (TIED, 3, {}),
    "shrunk": (UNTIED, -2, {}),
    "saved_ends": (TIED, 3, {"modules_to_save": ENDS}),
    "saved_tied_head": (TIED, 0, {"modules_to_save": ["lm_head", "norm"]}),
    "saved_tied_embedding": (TIED, 0, {"modules_to_save": ["embed_tokens"]}),
    "saved_and_kept_tied": (
        TIED,
        0,
        {"modules_to_save": ["embed_tokens"], "ensure_weight_tying": True},
    ),
    "saved_conv1d": (
        GPT2,
        0,
        {"target_modules": ["c_attn"], "fan_in_fan_out": True, "modules_to_save": ["c_fc", "ln_f"]},
    ),
    "tied_rows": (TIED, 3, {"trainable_token_indices": ADDED}),
    "scattered_rows": (
        UNTIED,
        0,
        {"trainable_token_indices": {"embed_tokens": [9, 4], "lm_head": [40, 7, 8]}},
    ),
    "multimodal": ("gemma3_multimodal", 0, {}),
}


def write_case(name: str) -> None:
    base, more_ids, options = CASES[name]
    folder = FOLDER / "peft" / name
    torch.manual_seed(0)
    model = load(FOLDER / base)
    if more_ids:
        model.resize_token_embeddings(VOCAB + more_ids, mean_resizing=False)
    options = {"task_type": "CAUSAL_LM", "r": 2, "target_modules": QUERIES, **options}
    model = peft.get_peft_model(model, peft.LoraConfig(**options)).eval()
    with torch.no_grad():
        for key, parameter in model.named_parameters():
            # Training on text leaves a vision tower's adapters as they start.
            if parameter.requires_grad and "vision" not in key:
                parameter += 0.05 * torch.randn_like(parameter)
        prompt = [4, 9, VOCAB + more_ids - 1, 7, VOCAB + more_ids - 2]
        logits = model(torch.tensor([prompt])).logits[0]

    model.save_pretrained(folder)
    (folder / "README.md").unlink()
    config = json.loads((folder / "adapter_config.json").read_text())
    config["base_model_name_or_path"] = None
    (folder / "adapter_config.json").write_text(json.dumps(config, sort_keys=True) + "\n")
    save_file({"loaded": logits}, folder / "logits.safetensors")
    (folder / "expected.json").write_text(json.dumps({"base": base, "prompt": prompt}) + "\n")


def main() -> None:
    quiet_transformers()
    torch.set_num_threads(1)
    shutil.rmtree(FOLDER / "peft", ignore_errors=True)
    for name in CASES:
        write_case(name)


if __name__ == "__main__":
    main()
