"""Has PyTorch answer for what is no plain folder of a built-in family.

Usage: scripts/peers-python tests/oracle/write_own_models.py, after write_models.py
"""

import json
import shutil
from pathlib import Path
from typing import Any

import numpy
import torch
import transformers
from safetensors.torch import save_file
from write_models import ADAMW, BATCH, FOLDER, PROMPTS, SEQUENCE, VOCAB, needed_keys

# isort: split
from common import load, mean_loss, quiet_transformers, train_with_adamw
from small_models import GEMMA, Case, llama

LLAMA = FOLDER / "models/llama_grouped_biased"


def new_folder(name: str) -> Path:
    folder: Path = FOLDER / name
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir()
    return folder


def batches() -> Any:
    tokens = torch.from_numpy(numpy.fromfile(FOLDER / "tokens.bin", "<u2").astype("int64"))
    return tokens.unfold(0, SEQUENCE + 1, SEQUENCE).split(BATCH)


def curve(model: Any) -> Any:
    return train_with_adamw(model, (mean_loss(model, batch) for batch in batches()), **ADAMW)


def write_logits(model: Any, folder: Path) -> None:
    with torch.no_grad():
        logits = torch.cat([model(torch.tensor([prompt])).logits[0] for prompt in PROMPTS])
    save_file({"loaded": logits}, folder / "logits.safetensors")


def write_expected(folder: Path, **answers: Any) -> None:
    (folder / "expected.json").write_text(json.dumps({"prompts": PROMPTS, **answers}) + "\n")


def write_roberta() -> None:
    folder = new_folder("roberta")
    options = {
        "num_hidden_layers": 2,
        "num_attention_heads": 3,
        "hidden_size": 18,
        "intermediate_size": 27,
        "max_position_embeddings": 26,
        "type_vocab_size": 1,
        "layer_norm_eps": 1e-2,
        "bos_token_id": 0,
    }
    case = Case("roberta", "roberta", options, auto_class=transformers.AutoModelForMaskedLM)
    model = case.make(vocab_size=VOCAB)
    model.save_pretrained(folder)
    letters = "abcdefghijklmnopqrstuvwxyz0123456789.\u0120"
    tokens = ["<s>", "<pad>", "</s>", "<unk>", *letters, "<mask>"]
    vocabulary = {token: number for number, token in enumerate(tokens)}
    transformers.RobertaTokenizer(vocab=vocabulary, merges=[]).save_pretrained(folder)
    write_logits(model, folder)
    write_expected(folder, needed_keys=needed_keys(model, folder))


def write_my_llama() -> None:
    """Qwen3 is a Llama with QK-norm, but has no biases in its MLP."""
    folder = new_folder("my_llama")
    original = load(LLAMA)
    same = {key: value for key, value in original.config.to_dict().items() if key != "model_type"}
    model = transformers.Qwen3ForCausalLM(transformers.Qwen3Config(**same)).eval()
    for ours, theirs in zip(model.model.layers, original.model.layers, strict=True):
        ours.mlp = theirs.mlp
        ours.mlp.act_fn = transformers.activations.ACT2FN["relu2"]
    assert not model.load_state_dict(original.state_dict(), strict=False).unexpected_keys
    model.model.embed_tokens.register_forward_hook(lambda _module, _ids, x: 2 * x)
    write_logits(model, folder)
    write_expected(folder, steps=curve(model))


def write_multimodal_gemma() -> None:
    folder = new_folder("gemma3_multimodal")
    sizes = {"num_hidden_layers": 2, "hidden_size": 20, "intermediate_size": 27}
    text = llama(2, 1, **sizes, **GEMMA, head_dim=6, sliding_window_pattern=2, vocab_size=VOCAB)
    vision = {"num_hidden_layers": 1, "hidden_size": 4, "intermediate_size": 4}
    vision |= {"num_attention_heads": 1, "image_size": 4, "patch_size": 2}
    config = transformers.Gemma3Config(
        text_config=text, vision_config=vision, mm_tokens_per_image=4
    )
    torch.manual_seed(0)
    model = transformers.Gemma3ForConditionalGeneration(config).eval()
    for parameter in model.parameters():
        torch.nn.init.normal_(parameter, std=0.1)
    model.save_pretrained(folder)
    (folder / "generation_config.json").unlink()
    write_expected(folder, steps=curve(model))


def write_frozen() -> None:
    model = load(LLAMA)
    first, second = model.model.layers
    for module in [model.model.embed_tokens, first, second.mlp.gate_proj, second.mlp.up_proj]:
        module.requires_grad_(False)
    write_expected(new_folder("frozen"), steps=curve(model))


def write_penalty() -> None:
    model = load(LLAMA)
    terms: list[Any] = []
    for layer in model.model.layers:
        layer.mlp.register_forward_hook(lambda _m, _x, y: terms.append(y.square().sum(-1).mean()))
    loss = mean_loss(model, batches()[0])
    penalty = torch.stack(terms).sum()
    (step,) = train_with_adamw(model, iter([loss + penalty]), **ADAMW)
    step |= {"loss": loss.item(), "size_loss": penalty.item()}
    write_expected(new_folder("penalty"), steps=[step])


if __name__ == "__main__":
    quiet_transformers()
    torch.set_num_threads(1)
    write_roberta()
    write_my_llama()
    write_multimodal_gemma()
    write_frozen()
    write_penalty()
