"""Sets the planner's estimates beside runs on H100s that others have published.

Usage: python3 benchmarks/published_runs.py [PLAIT]

The sources are the Llama 3 paper's table 4, and Megatron-LM's README and MoE Model Zoo.
"""

import json
import subprocess
import sys
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Any


@dataclass(frozen=True)
class Run:
    name: str
    ranks: int
    model: dict[str, Any]
    parallel: dict[str, Any]
    sequence: int
    batch: int
    tflops: int  # Of one GPU, as published.


def shape(family: str, layers: int, hidden: int, heads: int, **more: int) -> dict[str, Any]:
    return {"type": family, "layers": layers, "hidden": hidden, "heads": heads, **more}


def layout(tensor: int, pipeline: int = 1, chunks: int = 1, **more: Any) -> dict[str, Any]:
    return {
        "data": {"zero": 1},
        "tensor": {"size": tensor, "sequence_parallel": True},
        "pipeline": {"size": pipeline, "order": "interleaved", "chunks": chunks},
        **more,
    }


LLAMA = shape("llama", 126, 16384, 128, kv_heads=8, mlp_hidden=53248, vocab=128256)
MIXTRAL = shape("mixtral", 56, 6144, 48, kv_heads=8, expert_hidden=16384, vocab=32768)
QWEN = shape("qwen3_moe", 94, 4096, 64, kv_heads=4, head_size=128, vocab=151936)
QWEN |= {"experts": 128, "experts_per_token": 8, "expert_hidden": 1536}
# Megatron's 8 and 32 expert ranks include the 2 tensor ranks, and Plait's do not.
RUNS = [
    Run("Llama 3 405B", 8192, LLAMA, layout(8, 16, 8), 8192, 2048, 430),
    Run("Llama 3 405B", 16384, LLAMA, layout(8, 16, 8), 8192, 2048, 400),
    Run("Llama 3 405B", 16384, LLAMA, layout(8, 16, 8, context={"size": 16}), 131072, 128, 380),
    Run("GPT 7.1B", 96, shape("gpt2", 30, 4096, 32, vocab=131072), layout(2), 4096, 192, 466),
    Run("GPT 70B", 768, shape("gpt2", 84, 8192, 64, vocab=131072), layout(8, 2), 4096, 384, 420),
    Run("Mixtral 8x22B", 128, MIXTRAL, layout(2, 8, 7, expert={"size": 4}), 4096, 256, 445),
    Run("Qwen3-235B", 256, QWEN, layout(2, 8, 4, expert={"size": 16}), 4096, 2048, 245),
]


def estimated_tflops(run: Run, plan: dict[str, Any]) -> float:
    """Without the masked half of attention, which Plait's own count includes."""
    model, estimate = run.model, plan["estimate"]
    width = model["heads"] * model.get("head_size", model["hidden"] // model["heads"])
    masked = 6 * model["layers"] * width * run.sequence
    return float(estimate["tflops"] - masked * estimate["tokens_per_s_per_device"] / 1e12)


def main() -> None:
    plait = sys.argv[1] if len(sys.argv) > 1 else str(Path(__file__).parents[1] / "build/plait")
    print("| Model | GPUs | Sequence | Published | Estimate | Difference | Step | Planned in |")
    print("|---|--:|--:|--:|--:|--:|--:|--:|")
    for run in RUNS:
        command = [plait, "plan", "--machine=h100", f"--ranks={run.ranks}", "--json"]
        command += [f"model={json.dumps(run.model)}", f"parallel={json.dumps(run.parallel)}"]
        command += [f"data.seq_len={run.sequence}", f"train.global_batch={run.batch}"]
        start = time.perf_counter()
        plan = json.loads(subprocess.run(command, stdout=subprocess.PIPE, check=False).stdout)
        seconds = time.perf_counter() - start
        ours = estimated_tflops(run, plan)
        print(
            f"| {run.name} | {run.ranks:,} | {run.sequence:,} | {run.tflops} | {ours:.0f} "
            f"| {ours / run.tflops - 1:+.0%} | {plan['estimate']['step_s']:.1f} s "
            f"| {seconds:.1f} s |"
        )


if __name__ == "__main__":
    main()
