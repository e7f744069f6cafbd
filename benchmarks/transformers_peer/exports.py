"""Checks that whatever reads a model's folder also reads its export, with the same result.

Usage: scripts/peers-python benchmarks/transformers_peer/exports.py [OPTION FOLDER]...

It exports a run that changes nothing for each model of tests/oracle, and then runs that change the
rotary keys, and adapters. The readers are Transformers and PEFT, and with these options:

    --also       another Transformers: pip install --target FOLDER transformers==4.57.6
    --llama-cpp  a checkout of llama.cpp, for its convert_hf_to_gguf.py, which needs sentencepiece
"""

import argparse
import contextlib
import filecmp
import io
import json
import logging
import os
import runpy
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

import torch
import transformers
from common import Score, plait, prompt_flags, quiet_transformers
from safetensors.torch import load_file, save_file

ORACLE = Path(__file__).parents[2] / "tests/oracle"
PROMPT = [4, 9, 20, 7, 31, 12, 5, 40, 3, 17, 28, 11]
GPT2_IDS = 50257
YARN = "{rope_type: yarn, factor: 4, original_max_position_embeddings: 8}"
LENGTHENED = ["model.rope_theta=3e3", "model.max_positions=32", f"model.rope_scaling={YARN}"]
# Version 5's grouped products do not take the oracle's odd sizes.
IS_VERSION_4 = transformers.__version__.startswith("4.")
LOADING = {"dtype": torch.float32} | ({} if IS_VERSION_4 else {"experts_implementation": "eager"})
# By name: the source, the run's keys, and whether its export is an adapter.
TUNED: dict[str, tuple[str, list[str], bool]] = {
    "longer_llama": ("llama", LENGTHENED, False),
    "longer_qwen3": ("qwen3", LENGTHENED, False),
    "longer_gpt_neox": ("gpt_neox", LENGTHENED, False),
    "longer_gemma3": ("gemma3", ["model.rope_scaling={rope_type: linear, factor: 3}"], False),
    "longer_deepseek": ("deepseek_v3", [f"model.rope_scaling={YARN}"], False),
    "unscaled_gpt_oss": ("gpt_oss", ["model.rope_scaling={rope_type: default}"], False),
    "whole_modules": ("llama", ["lora={rank: 2, also_train: [lm_head, norm, o_proj]}"], True),
    "whole_tied": ("gpt2", ["lora={rank: 2, also_train: [wte, c_fc]}"], True),
    "longer_adapter": ("llama", [*LENGTHENED, "lora.rank=2"], True),
    "multimodal_adapter": ("gemma3_multimodal", ["lora.rank=2"], True),
}


def make_source(model: Path, folder: Path) -> None:
    """The model with GPT-2's tokenizer, which llama.cpp knows, and random rows for its ids."""
    folder.mkdir(parents=True)
    tokenizer = folder.parents[1] / "tokenizer"
    if not tokenizer.exists():
        gpt2 = transformers.AutoTokenizer.from_pretrained("openai-community/gpt2")
        gpt2.save_pretrained(tokenizer)
    shutil.copytree(tokenizer, folder, dirs_exist_ok=True)
    config = json.loads((model / "config.json").read_text())
    text = config.get("text_config", config)
    sizes = {key: text[key] for key in ("vocab_size", "vocab_size_per_layer_input") if key in text}
    text.update(dict.fromkeys(sizes, GPT2_IDS))
    (folder / "config.json").write_text(json.dumps(config, indent=2))
    weights = load_file(model / "model.safetensors")
    for name, tensor in weights.items():
        if len(tensor) in sizes.values():
            more = 0.1 * torch.randn(GPT2_IDS - len(tensor), *tensor.shape[1:])
            weights[name] = torch.cat([tensor, more])
    save_file(weights, folder / "model.safetensors", metadata={"format": "pt"})


def train(source: Path, run: Path, keys: list[str]) -> None:
    recipe = [ORACLE / "train.yaml", f"data.train={ORACLE}/tokens.bin", "model.dropout=~"]
    length = ["train.steps=2", "train.global_batch=1"]
    plait("train", *recipe, *length, f"model.pretrained={source}", *keys, f"output={run}")


def prepare(work: Path) -> None:
    torch.manual_seed(0)
    for model in [*sorted((ORACLE / "models").iterdir()), ORACLE / "gemma3_multimodal"]:
        make_source(model, work / "sources" / model.name)
        train(work / "sources" / model.name, work / "runs" / model.name, ["optimizer.lr=0"])
        plait("export", work / "runs" / model.name, work / "exports" / model.name)
    for name, (source, keys, is_adapter) in TUNED.items():
        run, out = work / "runs" / name, work / "exports" / name
        train(work / "sources" / source, run, keys)
        plait("export", run, out, *["--adapter"] * is_adapter)
        flags = ["--max-new-tokens=0", f"--logits={run}.safetensors", *prompt_flags([PROMPT])]
        plait("generate", f"model.pretrained={run}", "train.device=cpu", *flags)


def read(folder: Path) -> Any:
    """The logits and what the tokenizer gives, or None if this Transformers cannot load it."""
    try:
        model = transformers.AutoModelForCausalLM.from_pretrained(folder, **LOADING)
        tokens = transformers.AutoTokenizer.from_pretrained(folder)("Hello, 2024  worlds!")
        with torch.no_grad():
            return model.eval()(torch.tensor([PROMPT])).logits[0], dict(tokens)
    except Exception as error:  # Each reader refuses in a way of its own.
        print(f"    {folder.parent.name}/{folder.name} does not load: {error!r:.100}")
        return None


def check_transformers(work: Path, score: Score, with_adapters: bool) -> None:
    print(f"Transformers {transformers.__version__}")
    for source in sorted((work / "sources").iterdir()):
        if theirs := read(source):
            ours = read(work / "exports" / source.name)
            is_same = ours is not None and torch.equal(ours[0], theirs[0]) and ours[1] == theirs[1]
            score.holds(source.name, is_same, "as its source")
    for name, (_, _, is_adapter) in TUNED.items():
        if is_adapter and not with_adapters:
            continue
        (ours,) = load_file(work / "runs" / f"{name}.safetensors").values()
        theirs = read(work / "exports" / name)
        score.within(name, (theirs[0] - ours).abs().max().item() if theirs else float("inf"), 1e-4)


def convert(checkout: Path, folder: Path) -> Path | None:
    out = folder.with_suffix(".gguf")
    sys.argv = ["convert", str(folder), f"--outfile={out}", "--outtype=f32"]
    try:
        with contextlib.redirect_stderr(io.StringIO()):
            runpy.run_path(str(checkout / "convert_hf_to_gguf.py"), run_name="__main__")
    except (Exception, SystemExit) as error:
        print(f"    {folder.parent.name}/{folder.name} does not convert: {error!r:.100}")
        return None
    return out


def check_llama_cpp(work: Path, checkout: Path, score: Score) -> None:
    print("llama.cpp's converter")
    sys.path.insert(0, str(checkout))
    logging.disable()
    converted = set()
    for source in sorted((work / "sources").iterdir()):
        if theirs := convert(checkout, source):
            converted.add(source.name)
            ours = convert(checkout, work / "exports" / source.name)
            is_same = ours is not None and filecmp.cmp(ours, theirs, shallow=False)
            score.holds(source.name, is_same, "the same bytes")
    for name, (source_name, _, is_adapter) in TUNED.items():
        if source_name in converted and not is_adapter:
            score.holds(name, convert(checkout, work / "exports" / name) is not None, "converts")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--also", type=Path)
    parser.add_argument("--llama-cpp", type=Path)
    parser.add_argument("--only-read", type=Path, help=argparse.SUPPRESS)
    options = parser.parse_args()
    quiet_transformers()
    torch.set_num_threads(1)
    score = Score()
    if options.only_read:
        check_transformers(options.only_read, score, with_adapters=False)
        sys.exit(score.exit_status())
    with tempfile.TemporaryDirectory() as name:
        work = Path(name)
        prepare(work)
        check_transformers(work, score, with_adapters=True)
        if options.also:
            command = [sys.executable, __file__, f"--only-read={work}"]
            environment = {**os.environ, "PYTHONPATH": str(options.also)}
            status = subprocess.run(command, env=environment, check=False).returncode
            score.equal("The other Transformers' status", status, 0)
        if options.llama_cpp:
            check_llama_cpp(work, options.llama_cpp, score)
    sys.exit(score.exit_status())


if __name__ == "__main__":
    main()
