"""Has bitsandbytes, PEFT, Transformers and PyTorch write tests/oracle/narrow.

Usage: scripts/peers-python tests/oracle/write_narrow_formats.py

It starts from what write_models.py and write_fine_tuning.py wrote.
"""

import json
import shutil
import sys
from pathlib import Path
from typing import Any

import peft
import torch
import transformers
from bitsandbytes.functional import dequantize_4bit, quantize_4bit
from safetensors.torch import save_file
from transformers.integrations.mxfp4 import convert_moe_packed_tensors
from write_fine_tuning import batches_of, prompt_logits
from write_models import ADAMW, FOLDER, PROMPTS, VOCAB

sys.path.insert(0, str(Path(__file__).parents[2] / "benchmarks/transformers_peer"))
from common import load, mean_loss, quiet_transformers, train_with_adamw  # noqa: E402

NARROW = FOLDER / "narrow"
# No width of theirs is a multiple of 64, so runs go on from row to row, in each family's order.
ADAPTED = ["llama_grouped_biased", "gpt2", "gpt_bigcode_multi_head", "codegen"]
BLOCK = 128


def through_nf4(matrix: Any) -> Any:
    return dequantize_4bit(*quantize_4bit(matrix.contiguous(), blocksize=64, quant_type="nf4"))


@torch.no_grad()
def with_nf4_blocks(model: Any) -> Any:
    for name, module in model.named_modules():
        if isinstance(module, transformers.Conv1D):
            module.weight.copy_(through_nf4(module.weight.T).T)
        elif isinstance(module, torch.nn.Linear) and name != "lm_head":
            module.weight.copy_(through_nf4(module.weight))
        elif name.endswith(".experts"):
            # Folders have a matrix for each expert's gate, and one for its value.
            halves = [half for expert in module.gate_up_proj for half in expert.chunk(2)]
            for matrix in [*halves, *module.down_proj]:
                matrix.copy_(through_nf4(matrix))
    return model


def save_answers(folder: Path, logits: dict[str, Any], **more: Any) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    save_file(logits, folder / "logits.safetensors")
    (folder / "expected.json").write_text(json.dumps({"prompt": PROMPTS[0], **more}) + "\n")


def write_nf4_training(name: str, tokens: Any) -> None:
    def adapted(base: Any) -> Any:
        return peft.PeftModel.from_pretrained(base, FOLDER / "adapters" / name, is_trainable=True)

    model = adapted(with_nf4_blocks(load(FOLDER / "models" / name))).eval()
    logits = {"loaded": prompt_logits(model)}
    steps = train_with_adamw(model, (mean_loss(model, b) for b in batches_of(tokens)), **ADAMW)
    logits["trained"] = prompt_logits(model)
    original = adapted(load(FOLDER / "models" / name)).eval()
    peft.set_peft_model_state_dict(original, peft.get_peft_model_state_dict(model))
    logits["merged"] = prompt_logits(original)
    save_answers(NARROW / "nf4" / name, logits, steps=steps)


def write_bitsandbytes_folder(name: str, base: str, **options: Any) -> None:
    config = transformers.BitsAndBytesConfig(load_in_4bit=True, **options)
    model = transformers.AutoModelForCausalLM.from_pretrained(
        FOLDER / "models" / base, quantization_config=config, dtype=torch.float32
    )
    model.save_pretrained(NARROW / name)
    (NARROW / name / "generation_config.json").unlink()
    save_answers(NARROW / name, {"loaded": prompt_logits(model.dequantize(torch.float32).eval())})


def write_folder(name: str, quantization: dict[str, Any], quantize: Any) -> None:
    """`quantize` gives what a matrix becomes, and the tensors that hold that."""
    torch.manual_seed(0)
    sizes = {"hidden_size": 32, "intermediate_size": 64, "num_attention_heads": 2}
    config = transformers.LlamaConfig(
        vocab_size=VOCAB, num_hidden_layers=1, initializer_range=0.1, **sizes
    )
    model = transformers.LlamaForCausalLM(config).eval()
    tensors: dict[str, torch.Tensor] = {}
    for key, weight in model.state_dict().items():
        stored = {"": weight}
        if key.endswith("_proj.weight"):
            values, stored = quantize(weight)
            weight.copy_(values)
        tensors |= {key + ending: tensor for ending, tensor in stored.items()}
    save_answers(NARROW / name, {"loaded": prompt_logits(model)})
    save_file(tensors, NARROW / name / "model.safetensors")
    whole = config.to_diff_dict() | {"quantization_config": quantization}
    (NARROW / name / "config.json").write_text(json.dumps(whole) + "\n")


def in_fp8_blocks(weight: Any) -> tuple[Any, dict[str, Any]]:
    """Blocks of 24 x 20, so that the last ones are cut short."""
    rows, columns = weight.shape
    scales = (0.5 + torch.rand(-(rows // -24), -(columns // -20))) / 448
    each = scales.repeat_interleave(24, 0).repeat_interleave(20, 1)[:rows, :columns]
    codes = (weight / each).clamp(-448, 448).to(torch.float8_e4m3fn)
    return codes.float() * each, {"": codes, "_scale_inv": scales}


def random_mxfp4(experts: int, rows: int, columns: int) -> tuple[Any, Any, Any]:
    blocks = torch.randint(256, (experts, rows, columns // 32, 16), dtype=torch.uint8)
    scales = torch.randint(120, 123, blocks.shape[:-1], dtype=torch.uint8)
    return convert_moe_packed_tensors(blocks, scales, dtype=torch.float32), blocks, scales


def in_packed_mxfp4(weight: Any) -> tuple[Any, dict[str, Any]]:
    values, blocks, scales = random_mxfp4(1, *weight.shape)
    return values[0].T, {"_packed": blocks[0].flatten(1), "_scale": scales[0]}


def write_mxfp4_experts() -> None:
    folder = NARROW / "mxfp4_experts"
    folder.mkdir()
    values, blocks, scales = random_mxfp4(3, 5, 64)
    tensors = {"up_proj_blocks": blocks, "up_proj_scales": scales, "expected": values}
    save_file(tensors, folder / "model.safetensors")
    (folder / "config.json").write_text('{"quantization_config": {"quant_method": "mxfp4"}}\n')


def operand(rows: int, columns: int, seed: int) -> Any:
    """As the test makes it. Its magnitudes span more than fp8 does, so the blocks matter."""
    r, c = torch.arange(rows)[:, None], torch.arange(columns)
    fraction = (r * 131 + c * c * 17 + r * c + seed * 59) % 509 - 254
    return (fraction * 2.0 ** -((r // 9 * 5 + c // 20 * 7 + seed) % 23)).bfloat16().double()


def through_fp8(x: Any, height: int, width: int) -> Any:
    out = x.clone()
    for block in (block for rows in out.split(height) for block in rows.split(width, dim=1)):
        scale = 2 ** (block.abs().max() / 448).log2().ceil().clamp(min=-100)
        block.copy_((block / scale).float().to(torch.float8_e4m3fn).double() * scale)
    return out


def write_fp8_products() -> None:
    """A layer of 256 inputs and 384 outputs, on two samples of 150 tokens."""
    x, weight, dy = operand(300, 256, 1), operand(384, 256, 2), operand(300, 384, 3)
    by_sample = zip(dy.split(150), x.split(150), strict=True)
    products = {
        "y": through_fp8(x, 1, BLOCK) @ through_fp8(weight, BLOCK, BLOCK).T,
        "dx": through_fp8(dy, 1, BLOCK) @ through_fp8(weight, BLOCK, BLOCK),
        "dw": sum(through_fp8(a, BLOCK, 1).T @ through_fp8(b, BLOCK, BLOCK) for a, b in by_sample),
    }
    some = {name: product[::7, ::11].float().contiguous() for name, product in products.items()}
    save_file(some, NARROW / "fp8_products.safetensors")


def main() -> None:
    quiet_transformers()
    torch.set_num_threads(1)
    shutil.rmtree(NARROW, ignore_errors=True)
    stored = bytearray((FOLDER / "tokens.bin").read_bytes())
    for name in ADAPTED:
        write_nf4_training(name, torch.frombuffer(stored, dtype=torch.int16).long())
    sparse = with_nf4_blocks(load(FOLDER / "models/mixtral"))
    save_answers(NARROW / "nf4/mixtral", {"loaded": prompt_logits(sparse)})

    nested = {"bnb_4bit_quant_type": "nf4", "bnb_4bit_use_double_quant": True}
    write_bitsandbytes_folder("bitsandbytes_nested", "llama_grouped_biased", **nested)
    write_bitsandbytes_folder("bitsandbytes_fp4", "gpt2", bnb_4bit_quant_type="fp4")
    write_folder("fp8", {"quant_method": "fp8", "weight_block_size": [24, 20]}, in_fp8_blocks)
    packed = {"quant_method": "compressed-tensors", "format": "mxfp4-pack-quantized"}
    write_folder("mxfp4", packed, in_packed_mxfp4)
    write_mxfp4_experts()
    write_fp8_products()


if __name__ == "__main__":
    main()
