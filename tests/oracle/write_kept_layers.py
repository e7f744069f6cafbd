"""Writes kept_layers.safetensors: what the tiny models compute with only some of their blocks.

Usage: scripts/peers-python tests/oracle/write_kept_layers.py [--check build/plait]

With --check it writes nothing, and holds Plait's exports, run by Transformers, to the same logits.
"""

import argparse
import json
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

import torch
import transformers
from peft import PeftModel
from safetensors.torch import save_file

sys.path.insert(0, str(Path(__file__).parents[2] / "benchmarks/transformers_peer"))
from common import quiet_transformers  # noqa: E402

FOLDER = Path(__file__).parent
PROMPT = [5, 42, 0, 24, 23, 17, 33, 34, 7, 9, 31, 16, 40, 8, 8, 27, 12, 38, 21]
LAST_TOKENS = 3
# The models have two blocks. These drop, move and repeat them.
LISTS = [[0], [1], [1, 1, 0]]
CUT_ONLY_IN_SOME_WAYS = ["deepseek_v3", "deepseek_v3_plain", "gemma4", "gemma4_moe"]


def load(folder: Path) -> Any:
    model, info = transformers.AutoModelForCausalLM.from_pretrained(
        folder,
        attn_implementation="eager",
        experts_implementation="eager",
        output_loading_info=True,
    )
    assert not info["missing_keys"] and not info["unexpected_keys"], info
    return model.eval()


def logits_of(model: Any) -> Any:
    return model(torch.tensor([PROMPT]), use_cache=False).logits[0, -LAST_TOKENS:].clone()


def logits_with(model: Any, kept: list[int]) -> Any:
    """Each kept block gets the mask and RoPE tables that it has in the whole model.

    So no config is edited here, and none of a family's per-layer keys has to be understood.
    """
    blocks = next(
        module
        for name, module in model.named_modules()
        if name.endswith((".layers", ".h")) and "vision" not in name
    )
    calls: list[Any] = []
    hooks = [
        block.register_forward_pre_hook(lambda _, *call: calls.append(call), with_kwargs=True)
        for block in blocks
    ]
    logits_of(model)
    for hook in hooks:
        hook.remove()
    hidden = calls[0][0][0]
    for layer in kept:
        arguments, keywords = calls[layer]
        output = blocks[layer](hidden, *arguments[1:], **keywords)
        hidden = output[0] if isinstance(output, tuple) else output
    with blocks[-1].register_forward_hook(lambda *_: output):
        return logits_of(model)


def cases() -> Any:
    """Each one's name, its list, the model, and the keys that name that for an export."""
    for folder in [*sorted((FOLDER / "models").iterdir()), FOLDER / "gemma3_multimodal"]:
        if folder.name in CUT_ONLY_IN_SOME_WAYS:
            continue
        model = load(folder)
        scales_by_layer = getattr(model.config, "scale_attn_by_inverse_layer_idx", False)
        for kept in LISTS[:1] if scales_by_layer else LISTS:
            yield folder.name, kept, model, [folder]
    for name, kept in [("deepseek_v3", [0, 0, 1]), ("deepseek_v3", [1]), ("gemma4_moe", [1, 0, 1])]:
        yield name, kept, load(FOLDER / "models" / name), [FOLDER / "models" / name]
    for name in ["gpt2", "qwen3"]:
        base, adapter = FOLDER / "models" / name, FOLDER / "adapters" / name
        model = PeftModel.from_pretrained(load(base), adapter).eval()
        for kept in LISTS[1:]:  # Qwen3's adapters are all in its second block.
            yield f"adapted_{name}", kept, model, [adapter, f"model.pretrained={base}"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--check", metavar="PLAIT")
    plait = parser.parse_args().check
    quiet_transformers()
    torch.set_num_threads(1)
    torch.set_grad_enabled(False)
    answers = {}
    largest = 0.0
    for name, kept, model, source in cases():
        listed = json.dumps(kept, separators=(",", ":"))
        expected = answers[name + listed] = logits_with(model, kept)
        if not plait:
            continue
        with tempfile.TemporaryDirectory() as out:
            command = [plait, "export", source[0], out, *source[1:], f"model.keep_layers={listed}"]
            subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
            difference = (logits_of(load(Path(out))) - expected).abs().max().item()
        assert difference < 2e-5, f"{name}{listed} differs by {difference}"
        largest = max(largest, difference)
    if plait:
        print(f"{len(answers)} exports agree, to {largest:.1e}.")
    else:
        save_file(answers, FOLDER / "kept_layers.safetensors")


if __name__ == "__main__":
    main()
