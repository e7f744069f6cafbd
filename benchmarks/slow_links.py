"""Times the all-to-all and the overlap across a slow link, beside the planner's estimate.

Usage: python3 benchmarks/slow_links.py [PLAIT [RATE]]

The hosts are network namespaces, with a rank of one thread each. `plait tune` measures the speeds
that the estimate starts from, and then times the steps.
"""

import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

ROOT = Path(__file__).parents[1]
SHAPE = "layers: 4, hidden: 512, heads: 8, vocab: 256"
COMMON = ["data.seq_len=256", "train.micro_batch=1", "train.threads=1", "train.device=cpu"]
COMMON += ["parallel.pipeline.size=1", "parallel.recompute=0", "parallel.data.zero=0"]
SPARSE = [f"model={{type: mixtral, {SHAPE}, experts: 8, experts_per_token: 1, mlp_hidden: 1024}}"]
SPARSE += ["train.global_batch=64", "parallel.tensor.size=1", "parallel.expert.size=2"]
DENSE = [f"model={{type: llama, {SHAPE}, mlp_hidden: 2048}}", "train.global_batch=16"]
TENSOR = [*DENSE, "parallel.tensor={size: 2, grain: 64, sequence_parallel: true}"]
ROWS = {
    "Experts, by a gather": [*SPARSE, "parallel.expert.dispatch=gather", "parallel.overlap=false"],
    "Experts, by an all-to-all": [
        *SPARSE,
        "parallel.expert.dispatch=all_to_all",
        "parallel.overlap=false",
    ],
    "The same with overlap": [*SPARSE, "parallel.expert.dispatch=all_to_all"],
    "Tensor ranks": [*TENSOR, "parallel.overlap=false"],
    "The same, with overlap": TENSOR,
}


def tuned(plait: str, rate: str, keys: list[str]) -> dict[str, Any]:
    with tempfile.TemporaryDirectory() as folder:
        command = [str(ROOT / "tests/clusters/two-hosts"), "2", plait, "tune", *COMMON, *keys]
        command += ["--json", "--seconds=8", f"--out={folder}/tuned.yaml"]
        environment = {**os.environ, "LINK_RATE": rate}
        output = subprocess.run(command, env=environment, stdout=subprocess.PIPE, check=True).stdout
    (layout,) = json.loads(output)["layouts"]
    return dict(layout)


def main() -> None:
    plait = str(Path(sys.argv[1]).resolve()) if len(sys.argv) > 1 else str(ROOT / "build/plait")
    rate = sys.argv[2] if len(sys.argv) > 2 else "400mbit"
    print("| Job | Measured step | Estimate | Difference |\n|---|--:|--:|--:|")
    for name, keys in ROWS.items():
        layout = tuned(plait, rate, keys)
        measured, estimate = layout["measured_step_s"], layout["estimate"]["step_s"]
        print(f"| {name} | {measured:.2f} s | {estimate:.2f} s | {estimate / measured - 1:+.0%} |")


if __name__ == "__main__":
    main()
