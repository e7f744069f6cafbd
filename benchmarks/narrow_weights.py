#!/usr/bin/env python3
"""Times decoding at batch 1 from a model in bf16 and in fp16, beside the fp32 copy of each.

Usage: benchmarks/narrow_weights.py PLAIT [MODEL]
"""

import argparse
import json
import subprocess
import tempfile
from pathlib import Path
from statistics import median
from typing import Any

ROUNDS, NEW_TOKENS = 5, 128


def export(program: str, source: Path | str, out: Path, dtype: str) -> Path:
    subprocess.run(
        [program, "export", source, out, "--dtype", dtype], check=True, capture_output=True
    )
    return out


def generate(program: str, model: Path) -> Any:
    command = [program, "generate", f"model.pretrained={model}", "train.device=cpu", "--json"]
    command += ["--prompt", "Once upon a time", "--temperature", "0", "--ignore-eos"]
    return json.loads(subprocess.check_output([*command, "--max-new-tokens", str(NEW_TOKENS)]))


def compare(program: str, source: str, dtype: str, scratch: Path) -> None:
    narrow = export(program, source, scratch / dtype, dtype)
    wide = export(program, narrow, scratch / f"{dtype}-widened", "fp32")
    rounds = [(generate(program, narrow), generate(program, wide)) for _ in range(ROUNDS)]
    for key, unit, scale in (("tokens_per_s", "tokens/s", 1), ("peak_memory_bytes", "MB", 1e6)):
        ours, copy = (median(pair[side][key] for pair in rounds) / scale for side in (0, 1))
        ratios = [a[key] / b[key] for a, b in rounds]
        print(
            f"{dtype}: {ours:.1f} {unit}, and {copy:.1f} in fp32: {ours / copy:.2f}x "
            f"({min(ratios):.2f} to {max(ratios):.2f})"
        )
    if any(a["ids"] != b["ids"] for a, b in rounds):
        raise SystemExit(f"{dtype} gives other ids than its fp32 copy.")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("plait")
    parser.add_argument("model", nargs="?", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    options = parser.parse_args()
    for dtype in ("bf16", "fp16"):
        with tempfile.TemporaryDirectory() as scratch:
            compare(options.plait, options.model, dtype, Path(scratch))


if __name__ == "__main__":
    main()
