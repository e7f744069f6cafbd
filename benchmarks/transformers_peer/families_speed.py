"""Times a training step of the newer families beside Transformers, on the same cores.

Usage: scripts/peers-python benchmarks/transformers_peer/families_speed.py [OPTION...] [FAMILY...]

Both sides start from one folder and take the same tokens. It ends with the delta rule's own time.
"""

import argparse
import json
import multiprocessing
import os
import statistics
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import torch
import transformers
from common import mean_loss, plait, quiet_transformers

SEQUENCE, VOCAB, WARM_UP, STEPS = 2048, 8192, 1, 5
THREADS = len(os.sched_getaffinity(0))
# Four of Qwen3.5-0.8B's blocks, and blocks in the proportions of gpt-oss-20b and DeepSeek-V3.
SHAPES: dict[str, dict[str, Any]] = {
    "qwen3_5_text": {
        **{"num_hidden_layers": 4, "hidden_size": 1024, "intermediate_size": 3584},
        **{"num_attention_heads": 8, "num_key_value_heads": 2, "linear_num_value_heads": 16},
    },
    "gpt_oss": {
        **{"num_hidden_layers": 2, "hidden_size": 768, "intermediate_size": 768},
        **{"num_attention_heads": 16, "num_key_value_heads": 2, "num_local_experts": 32},
    },
    "deepseek_v3": {
        **{"num_hidden_layers": 3, "hidden_size": 896, "intermediate_size": 2304},
        **{"num_attention_heads": 8, "num_key_value_heads": 8, "first_k_dense_replace": 1},
        **{"q_lora_rank": 192, "kv_lora_rank": 128},
        **{"n_routed_experts": 32, "moe_intermediate_size": 256},
    },
}


def train(settings: list[str], tokens: Any, folder: Path) -> list[dict[str, Any]]:
    """Returns the metrics."""
    tokens.numpy().astype("<u2").tofile(folder / "tokens.bin")
    plait(
        *["train", *settings, f"data.train={folder / 'tokens.bin'}", "data.shuffle=false"],
        f"train={{steps: {WARM_UP + STEPS}, global_batch: 1, threads: {THREADS}, device: cpu}}",
        *["optimizer.lr=1e-5", f"output={folder / 'run'}"],
    )
    return [json.loads(line) for line in (folder / "run/metrics.jsonl").read_text().splitlines()]


def time_peer(
    folder: Path, tokens: Any, precision: str, experts: str, compiled: bool
) -> tuple[float, float]:
    """A step's seconds, and the first loss."""
    model = transformers.AutoModelForCausalLM.from_pretrained(
        folder, experts_implementation=experts, use_cache=False
    ).train()
    optimizer = torch.optim.AdamW(model.parameters(), lr=1e-5, fused=True)
    for layer in model.model.layers if compiled else []:
        layer.compile()
    times, losses = [], []
    for sample in tokens.unfold(0, SEQUENCE + 1, SEQUENCE):
        start = time.perf_counter()
        with torch.autocast("cpu", torch.bfloat16, enabled=precision == "bf16"):
            loss = mean_loss(model, sample[None])
        loss.backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0, foreach=True)
        optimizer.step()
        optimizer.zero_grad()
        times.append(time.perf_counter() - start)
        losses.append(loss.item())
    return statistics.median(times[WARM_UP:]), losses[0]


def compare(family: str, precision: str, compiled: bool, folder: Path) -> None:
    torch.manual_seed(0)
    config = transformers.AutoConfig.for_model(family, vocab_size=VOCAB, **SHAPES[family])
    transformers.AutoModelForCausalLM.from_config(config).save_pretrained(folder / "model")
    tokens = torch.randint(VOCAB, ((WARM_UP + STEPS) * SEQUENCE + 1,))
    settings = [f"model.pretrained={folder / 'model'}", f"data.seq_len={SEQUENCE}"]
    steps = train([*settings, f"train.precision={precision}"], tokens, folder)
    ours = statistics.median(SEQUENCE / step["tokens_per_s"] for step in steps[WARM_UP:])
    print(f"{family}\n  {'Plait':24} {ours:6.2f} s {'':7} {steps[0]['loss']:.6f}", flush=True)
    kinds = ["eager"] if family == "qwen3_5_text" else ["eager", "grouped_mm"]
    ways = [(kind, False) for kind in kinds] + [(kinds[-1], True)] * compiled
    for experts, compiles in ways:
        seconds, loss = time_peer(folder / "model", tokens, precision, experts, compiles)
        name = experts + ", compiled" * compiles
        print(f"  {name:24} {seconds:6.2f} s {seconds / ours:6.2f}x {loss:.6f}", flush=True)


def time_delta_rule(length: int, folder: Path) -> None:
    model = "model={type: qwen3_5_text, layers: 1, hidden: 64, heads: 4, head_size: 128}"
    tokens = torch.randint(256, ((WARM_UP + STEPS) * length + 1,))
    train([model, f"data.seq_len={length}", "train.profile=true"], tokens, folder)
    events = json.loads((folder / "run/trace.json").read_text())
    passes = [event["dur"] for event in events if event["name"].startswith("delta_rule")]
    each = 2 * statistics.mean(passes) / length
    print(f"The delta rule, 4 heads, both passes, {length} tokens: {each:.1f} µs a token")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("family", nargs="*", help=f"of {', '.join(SHAPES)}; default: all")
    parser.add_argument("--compile", action="store_true", help="also time torch.compile")
    parser.add_argument("--precision", choices=["fp32", "bf16"], default="fp32")
    options = parser.parse_args()
    quiet_transformers()
    torch.set_num_threads(THREADS)
    for family in options.family or SHAPES:
        with tempfile.TemporaryDirectory() as folder:
            compare(family, options.precision, options.compile, Path(folder))
    for length in (2048, 20480):
        with tempfile.TemporaryDirectory() as folder:
            time_delta_rule(length, Path(folder))


if __name__ == "__main__":
    # Huge pages spare PyTorch most of its page faults. It must find this when it starts.
    os.environ.setdefault("THP_MEM_ALLOC_ENABLE", "1")
    process = multiprocessing.get_context("spawn").Process(target=main)
    process.start()
    process.join()
    sys.exit(process.exitcode)
