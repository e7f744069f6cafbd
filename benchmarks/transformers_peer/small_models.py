"""Small random models of every family, and the ways in which people have them on disk."""

import copy
import json
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
import transformers
from safetensors.torch import save_file

Saver = Callable[[Any, Path], None]


def edit_config(folder: Path, edit: Callable[[dict[str, Any]], object]) -> None:
    config = json.loads((folder / "config.json").read_text())
    edit(config)
    (folder / "config.json").write_text(json.dumps(config))


def safetensors(model: Any, folder: Path) -> None:
    model.save_pretrained(folder)


def sharded(model: Any, folder: Path) -> None:
    model.save_pretrained(folder, max_shard_size="30KB")
    assert (folder / "model.safetensors.index.json").exists()


def in_type(dtype: Any) -> Saver:
    def save(model: Any, folder: Path) -> None:
        # Only the parameters are rounded, and stay so. Rotary tables must keep their precision.
        for parameter in model.parameters():
            parameter.data = parameter.data.to(dtype)
        model.save_pretrained(folder)
        model.float()

    return save


def torch_save(zipped: bool) -> Saver:
    def save(model: Any, folder: Path) -> None:
        model.config.save_pretrained(folder)
        # Weights that were converted from TensorFlow are stored as transposed views.
        state = {
            k: v.T.contiguous().T if v.dim() == 2 else v for k, v in model.state_dict().items()
        }
        torch.save(state, folder / "pytorch_model.bin", _use_new_zipfile_serialization=zipped)

    return save


def torch_shards(model: Any, folder: Path) -> None:
    model.config.save_pretrained(folder)
    state = model.state_dict()
    files = {name: f"pytorch_model-{i % 3}.bin" for i, name in enumerate(state)}
    for file in set(files.values()):
        torch.save({name: state[name] for name in state if files[name] == file}, folder / file)
    (folder / "pytorch_model.bin.index.json").write_text(json.dumps({"weight_map": files}))


def old_style(model: Any, folder: Path) -> None:
    """No name prefix, mask buffers, and a config as Transformers 4 wrote it, less the defaults."""
    model.config.save_pretrained(folder)
    prefix = model.base_model_prefix + "."
    state = {name.removeprefix(prefix): value.clone() for name, value in model.state_dict().items()}
    state["h.0.attn.bias"] = torch.ones(1, 1, 8, 8, dtype=torch.bool).tril()
    state["h.0.attn.masked_bias"] = torch.tensor(-1e4)
    save_file(state, folder / "model.safetensors")
    defaults = json.loads(type(model.config)().to_json_string(use_diff=False))

    def to_version_4(config: dict[str, Any]) -> None:
        for key in [key for key in config if config[key] == defaults.get(key)]:
            del config[key]
        config["model_type"] = model.config.model_type
        if rope := config.pop("rope_parameters", None):
            config.update(rope_theta=rope.pop("rope_theta"), rope_scaling=rope)

    edit_config(folder, to_version_4)


def eight_groups(model: Any, folder: Path) -> None:
    """As CodeGen2 1B has its weights. Transformers runs the same model in four groups."""
    model.config.save_pretrained(folder)
    state = model.state_dict()
    for name, weight in state.items():
        if name.endswith("qkv_proj.weight"):
            parts = weight.unflatten(0, (4, 3, -1)).transpose(0, 1).flatten(1, 2)
            state[name] = parts.unflatten(1, (8, -1)).transpose(0, 1).flatten(0, 2)
    torch.save(state, folder / "pytorch_model.bin")
    remote_code = {"AutoModelForCausalLM": "modeling_codegen.CodeGenForCausalLM"}
    edit_config(folder, lambda config: config.update(head_dim=128, auto_map=remote_code))


def wrapped(model: Any, folder: Path) -> None:
    """The state dict of the wrappers that a training script puts around the model."""
    model.config.save_pretrained(folder)
    wrapper: Any = torch.compile(torch.nn.DataParallel(model))
    torch.save(wrapper.state_dict(), folder / "pytorch_model.bin")


FORMS: dict[str, Saver] = {
    "sharded safetensors": sharded,
    "fp16": in_type(torch.float16),
    "bf16": in_type(torch.bfloat16),
    "torch.save": torch_save(zipped=True),
    "torch.save before 1.6": torch_save(zipped=False),
    "sharded torch.save": torch_shards,
    "old names and config": old_style,
    "inside wrappers": wrapped,
}


@dataclass
class Case:
    name: str
    family: str
    options: dict[str, Any]
    save: Saver = safetensors
    auto_class: Any = transformers.AutoModelForCausalLM

    def make(self, **overrides: Any) -> Any:
        """Every bias and gain is random, and the weights are large enough for each to matter."""
        torch.manual_seed(0)
        options = {"vocab_size": 101, "bos_token_id": 1, "eos_token_id": 2}
        options |= copy.deepcopy(self.options)  # Transformers fills its rope parameters in.
        config = transformers.AutoConfig.for_model(self.family, **{**options, **overrides})
        model = self.auto_class.from_config(config, experts_implementation="eager")
        for name, parameter in model.named_parameters():
            is_gain = parameter.dim() == 1 and name.endswith("weight")
            # These families' gains are 1 + the weight.
            is_gain &= not self.family.startswith(("gemma2", "gemma3", "qwen3_5"))
            is_gain |= name.endswith(("linear_attn.norm.weight", "scale"))
            deviation = 0.1 if parameter.dim() == 1 else 0.6 / config.hidden_size**0.5
            torch.nn.init.normal_(parameter, mean=float(is_gain), std=deviation)
            if name.endswith("A_log"):  # From heads that remember to heads that forget.
                torch.nn.init.uniform_(parameter, -3, 1)
            if self.family == "gemma4_text" and name.endswith("q_norm.weight"):
                parameter.data *= 0.3  # Nothing else scales its scores.
            if name.endswith("conv1d.weight"):
                torch.nn.init.normal_(parameter, std=0.5)
        for name, buffer in model.named_buffers():
            if name.endswith(("e_score_correction_bias", "layer_scalar")):
                torch.nn.init.normal_(buffer, mean=1 if "scalar" in name else -0.5, std=0.1)
        return model.eval()


def gpt(heads: int, head_size: int, **options: Any) -> dict[str, Any]:
    sizes = {"n_layer": 3, "n_head": heads, "n_embd": heads * head_size, "n_inner": 130}
    return {**sizes, "n_positions": 48, **options}


def llama(heads: int, kv_heads: int, **options: Any) -> dict[str, Any]:
    sizes = {"num_hidden_layers": 3, "hidden_size": heads * 8, "intermediate_size": 203}
    return {**sizes, "num_attention_heads": heads, "num_key_value_heads": kv_heads, **options}


NEO = {
    "num_layers": 3,
    "num_heads": 9,
    "hidden_size": 72,
    "window_size": 5,
    "attention_types": [[["global", "local"], 1], [["local"], 1]],
    "max_position_embeddings": 48,
}
LLAMA_3_ROPE = {
    "rope_type": "llama3",
    "rope_theta": 500.0,
    "factor": 8.0,
    "low_freq_factor": 1.0,
    "high_freq_factor": 4.0,
    "original_max_position_embeddings": 40,
}
GPT2_OPTIONS = {
    "activation_function": "gelu",
    "scale_attn_by_inverse_layer_idx": True,
    "tie_word_embeddings": False,
}
LINEAR_ROPE = {"rope_type": "linear", "rope_theta": 300.0, "factor": 2.5}
YARN = {"rope_type": "yarn", "rope_theta": 20.0, "factor": 4.0}
YARN["original_max_position_embeddings"] = 40
OTHER_YARN = YARN | {"beta_fast": 4.0, "beta_slow": 0.5, "truncate": False, "attention_factor": 1.3}
GEMMA_ROPE = {
    "full_attention": LINEAR_ROPE,
    "sliding_attention": {"rope_type": "default", "rope_theta": 30.0},
}
GEMMA = {"sliding_window": 5, "query_pre_attn_scalar": 13, "rope_parameters": GEMMA_ROPE}
QWEN_WINDOW = {"use_sliding_window": True, "sliding_window": 5, "max_window_layers": 1}
SMOLLM_WINDOW = {"use_sliding_window": True, "sliding_window": 5, "no_rope_layer_interval": 2}
NEOX_ROPE = {"rope_type": "default", "rope_theta": 70.0, "partial_rotary_factor": 0.5}
OPT_350M = {"do_layer_norm_before": False, "word_embed_proj_dim": 14}
PADDED = {"pad_token_id": 5}
MIXTRAL = {"num_local_experts": 5, "num_experts_per_tok": 2}
QWEN_MOE = {"num_experts": 7, "num_experts_per_tok": 3, "moe_intermediate_size": 19}
QWEN2_MOE = QWEN_MOE | QWEN_WINDOW | {"shared_expert_intermediate_size": 22}
QWEN3_MOE = QWEN_MOE | {"norm_topk_prob": True, "head_dim": 6, "mlp_only_layers": [0]}
QWEN3_5 = {
    "head_dim": 8,
    "full_attention_interval": 2,
    "linear_num_key_heads": 4,
    "linear_num_value_heads": 8,
    "linear_key_head_dim": 7,
    "linear_value_head_dim": 5,
    # A head's first results are near zero, where its norm would blow up rounding.
    "rms_norm_eps": 1e-2,
    "rope_parameters": NEOX_ROPE,
}
QWEN3_5_MOE = QWEN3_5 | QWEN_MOE | {"shared_expert_intermediate_size": 22}
QWEN3_5_MOE |= {"linear_num_value_heads": 4, "linear_conv_kernel_dim": 3}
GPT_OSS: dict[str, Any] = MIXTRAL | {"head_dim": 6, "sliding_window": 5, "swiglu_limit": 0.8}
GPT_OSS |= {"rope_parameters": YARN | {"truncate": False}, "max_position_embeddings": 160}
DEEPSEEK = {
    "kv_lora_rank": 9,
    "q_lora_rank": 11,
    "qk_rope_head_dim": 4,
    "qk_nope_head_dim": 7,
    "v_head_dim": 5,
    "moe_intermediate_size": 17,
    "n_routed_experts": 9,
    "n_shared_experts": 2,
    "num_experts_per_tok": 3,
    "n_group": 3,
    "topk_group": 2,
    "first_k_dense_replace": 1,
    "rope_parameters": YARN | {"mscale": 1.0, "mscale_all_dim": 0.7},
}
OTHER_DEEPSEEK = DEEPSEEK | {"q_lora_rank": None, "rope_interleave": False, "attention_bias": True}
OTHER_DEEPSEEK |= {"n_group": 1, "topk_group": 1, "norm_topk_prob": False, "rope_parameters": None}
GEMMA_2: dict[str, Any] = {"head_dim": 6, "sliding_window": 5, "query_pre_attn_scalar": 2}
GEMMA_2 |= {"attn_logit_softcapping": 0.7, "final_logit_softcapping": 1.5}
GEMMA_4_ROPE = {
    "full_attention": {
        "rope_type": "proportional",
        "rope_theta": 50.0,
        "partial_rotary_factor": 0.4,
    },
    "sliding_attention": GEMMA_ROPE["sliding_attention"],
}
GEMMA_4: dict[str, Any] = {
    "head_dim": 6,
    "global_head_dim": 10,
    "sliding_window": 5,
    "rms_norm_eps": 0.1,
}
GEMMA_4 |= {"rope_parameters": GEMMA_4_ROPE, "vocab_size_per_layer_input": 101}
GEMMA_4_SHARED = GEMMA_4 | {
    "num_hidden_layers": 4,
    "layer_types": ["sliding_attention", "full_attention"] * 2,
    "num_kv_shared_layers": 2,
    "use_double_wide_mlp": True,
    "hidden_size_per_layer_input": 7,
    "final_logit_softcapping": 1.5,
}
GEMMA_4_MOE = GEMMA_4 | {
    "hidden_size_per_layer_input": 0,
    "attention_k_eq_v": True,
    "num_global_key_value_heads": 1,
    "enable_moe_block": True,
    "num_experts": 5,
    "top_k_experts": 2,
    "moe_intermediate_size": 19,
}
GEMMA_4_WIDE = GEMMA_4 | {"global_head_dim": 512, "hidden_size_per_layer_input": 0}
OLMO = {
    "sliding_window": 5,
    "rope_parameters": GEMMA_ROPE | {"full_attention": YARN},
    "layer_types": ["sliding_attention", "full_attention"],
    "num_hidden_layers": 2,
}
GRANITE = {"embedding_multiplier": 3.0, "logits_scaling": 2.5}
GRANITE |= {"residual_multiplier": 0.4, "attention_multiplier": 0.7}
MINISTRAL_ROPE = YARN | {"original_max_position_embeddings": 6, "llama_4_scaling_beta": 0.4}
MINISTRAL = {"head_dim": 6, "rope_parameters": MINISTRAL_ROPE, "max_position_embeddings": 24}


def longrope(pairs: int, fraction: float, original: int) -> dict[str, Any]:
    """Phi-3's keys. Runs of more than `original` positions take the long factors."""
    rope = {
        "rope_type": "longrope",
        "rope_theta": 90.0,
        "partial_rotary_factor": fraction,
        "short_factor": [1 + 0.25 * pair for pair in range(pairs)],
        "long_factor": [1.5 + pair for pair in range(pairs)],
    }
    lengths = {"original_max_position_embeddings": original, "max_position_embeddings": 128}
    return {"rope_parameters": rope, **lengths}


def neox(heads: int, head_size: int, **options: Any) -> dict[str, Any]:
    sizes = {"num_hidden_layers": 3, "hidden_size": heads * head_size, "intermediate_size": 130}
    return {**sizes, "num_attention_heads": heads, **options}


def opt(heads: int, head_size: int, **options: Any) -> dict[str, Any]:
    sizes = {"num_hidden_layers": 3, "hidden_size": heads * head_size, "ffn_dim": 130}
    return {**sizes, "num_attention_heads": heads, "max_position_embeddings": 48, **options}


CASES = [
    Case("GPT-2", "gpt2", gpt(7, 6)),
    Case("GPT-2, other options", "gpt2", gpt(4, 9, **GPT2_OPTIONS)),
    Case("GPT-Neo", "gpt_neo", NEO),
    Case("GPT-J", "gptj", gpt(5, 10, rotary_dim=6)),
    Case("CodeGen, 4 groups", "codegen", gpt(12, 6, rotary_dim=4)),
    Case("CodeGen, 8 groups", "codegen", gpt(8, 128, rotary_dim=32, n_layer=2), eight_groups),
    Case("BigCode, multi-query", "gpt_bigcode", gpt(7, 6)),
    Case("BigCode, multi-head", "gpt_bigcode", gpt(5, 10, multi_query=False)),
    Case("Llama 3", "llama", llama(6, 2, rope_parameters=LLAMA_3_ROPE, tie_word_embeddings=True)),
    Case("Llama, biased", "llama", llama(9, 3, head_dim=10, attention_bias=True, mlp_bias=True)),
    Case("Qwen2", "qwen2", llama(7, 1, **QWEN_WINDOW, **PADDED, rope_parameters=YARN)),
    Case("Qwen3", "qwen3", llama(6, 2, head_dim=10, attention_bias=True, **QWEN_WINDOW)),
    Case("Mistral", "mistral", llama(6, 3, sliding_window=5, rope_parameters=OTHER_YARN)),
    Case("Gemma 3", "gemma3_text", llama(6, 2, head_dim=10, **GEMMA, sliding_window_pattern=2)),
    Case("Phi-3", "phi3", llama(6, 3, **longrope(3, 0.75, 32), sliding_window=7, pad_token_id=2)),
    Case("SmolLM3", "smollm3", llama(6, 2, **SMOLLM_WINDOW, **PADDED, mlp_bias=True)),
    Case("GPT-NeoX", "gpt_neox", neox(5, 12, rope_parameters=NEOX_ROPE)),
    Case("GPT-NeoX, in turn", "gpt_neox", neox(7, 8, use_parallel_residual=False)),
    Case("OPT", "opt", opt(7, 6)),
    Case("OPT, as the 350M", "opt", opt(5, 10, **OPT_350M)),
    Case("StarCoder2", "starcoder2", llama(6, 2, sliding_window=5, **PADDED)),
    Case("Mixtral", "mixtral", llama(6, 3, **MIXTRAL, sliding_window=5)),
    Case("Qwen2-MoE", "qwen2_moe", llama(6, 2, **QWEN2_MOE, decoder_sparse_step=2)),
    Case("Qwen3-MoE", "qwen3_moe", llama(6, 2, **QWEN3_MOE)),
    Case("Qwen3.5", "qwen3_5_text", llama(6, 2, **QWEN3_5)),
    Case("Qwen3.5-MoE", "qwen3_5_moe_text", llama(6, 3, **QWEN3_5_MOE, attention_bias=True)),
    Case("gpt-oss", "gpt_oss", llama(6, 2, **GPT_OSS)),
    Case("DeepSeek-V3", "deepseek_v3", llama(5, 5, **DEEPSEEK)),
    Case("DeepSeek-V3, other options", "deepseek_v3", llama(6, 6, **OTHER_DEEPSEEK)),
    Case("Gemma 4", "gemma4_text", llama(6, 2, **GEMMA_4_SHARED)),
    Case("Gemma 4, with experts", "gemma4_text", llama(6, 3, **GEMMA_4_MOE)),
    Case("Gemma 4, heads of 512", "gemma4_text", llama(4, 1, **GEMMA_4_WIDE)),
    Case("Gemma 2", "gemma2", llama(6, 2, **GEMMA_2)),
    Case("OLMo 3", "olmo3", llama(6, 2, **OLMO)),
    Case("Granite", "granite", llama(6, 2, **GRANITE)),
    Case("Ministral 3", "ministral3", llama(6, 2, **MINISTRAL)),
]
