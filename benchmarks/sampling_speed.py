#!/usr/bin/env python3
"""Times each way of sampling beside greedy decoding, on a model that is little but its vocabulary.

Usage: benchmarks/sampling_speed.py PLAIT [section.key=value ...]
"""

import argparse
import json
import subprocess
from statistics import median

ROUNDS, BATCH, NEW_TOKENS = 5, 16, 64
MODEL = ["model.vocab=151936", "model.hidden=64", "model.layers=2", "model.heads=2"]
GREEDY = "--temperature 0"
WAYS = (GREEDY, "--temperature 1", "--top-k 50", "--top-p 0.9")


def tokens_per_s(program: str, keys: list[str], way: str) -> float:
    command = [program, "generate", *MODEL, "train.device=cpu", *keys, *way.split()]
    command += ["--json", "--ignore-eos", "--max-new-tokens", str(NEW_TOKENS)]
    command += [f"--prompt-ids={prompt}" for prompt in range(BATCH)]
    result = subprocess.run(command, capture_output=True, text=True, check=False)
    if result.returncode != 0:
        raise SystemExit(result.stderr)
    return float(json.loads(result.stdout)["tokens_per_s"])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("plait")
    parser.add_argument("keys", nargs="*")
    options = parser.parse_args()
    rounds = [
        {way: tokens_per_s(options.plait, options.keys, way) for way in WAYS} for _ in range(ROUNDS)
    ]
    for way in WAYS:
        ratios = [speeds[way] / speeds[GREEDY] for speeds in rounds]
        print(
            f"{way}: {median(speeds[way] for speeds in rounds):.0f} tokens/s, "
            f"{median(ratios):.2f} of greedy ({min(ratios):.2f} to {max(ratios):.2f})"
        )


if __name__ == "__main__":
    main()
