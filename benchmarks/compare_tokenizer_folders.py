"""Compares `plait tokenize` with Transformers on whole folders, and on awkward Split patterns.

Usage: scripts/peers-python benchmarks/compare_tokenizer_folders.py [--hub NAME...]

Each folder has a small tokenizer.json and configs that may overrule it. Each tokenizes a seeded mix
of awkward records.
"""

import argparse
import itertools
import json
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import transformers
from compare_tokenizers import (
    CL100K_PATTERN,
    END,
    as_record,
    awkward_lines,
    byte_level,
    marked,
    plait_ids,
)
from tokenizers import Regex, normalizers
from tokenizers import pre_tokenizers as pre

PATTERNS = [
    *[r"\p{N}{1,3}+", r"\p{L}{2}?.", r"\p{L}{,2}", r"\p{L}{1,3}?", r"\p{L}++|\d{2}{2}"],
    *[r"\w+", r"[\w']+", r"\W+", r"[^\W\d]+", r"\b.", r".\B", r"[^\S\n]+", r"[\S\t]+"],
    *[r"\h+", r"\v|\u00e9|\x41", r"(?m:\d.)", r"'(?i)s|t|ll", r"^.|.$", r"\p{Han}+|\p{^Latin}"],
    CL100K_PATTERN,
]
CLASSES = {
    "marks": ["LlamaTokenizer", "LlamaTokenizerFast", "CodeLlamaTokenizer", "TokenizersBackend"],
    "bytes": ["GPT2Tokenizer", "CodeGenTokenizer", "LlamaTokenizer", "PreTrainedTokenizerFast"],
}
MODEL_TYPES = {"marks": ["", "llama", "mistral", "phi3"], "bytes": ["", "gptj", "gpt_bigcode"]}
# The class that each family's own folders name.
FAMILY_CLASSES = {
    "marks": {
        "gemma2": "GemmaTokenizer",
        "gemma3_text": "GemmaTokenizer",
        "gemma3": "GemmaTokenizerFast",
        "gemma4_text": "GemmaTokenizer",
        "gemma4": "GemmaTokenizer",
    },
    "bytes": {
        "qwen2": "Qwen2Tokenizer",
        "qwen2_moe": "Qwen2Tokenizer",
        "qwen3": "Qwen2Tokenizer",
        "qwen3_moe": "Qwen2Tokenizer",
        "qwen3_5": "Qwen2Tokenizer",
        "qwen3_5_text": "Qwen2Tokenizer",
        "qwen3_5_moe": "Qwen2Tokenizer",
        "qwen3_5_moe_text": "Qwen3_5Tokenizer",
        "gpt_oss": "PreTrainedTokenizerFast",
        "deepseek_v3": "LlamaTokenizerFast",
        "granite": "GPT2Tokenizer",
        "olmo3": "GPT2Tokenizer",
        "ministral3": "TokenizersBackend",
        "gpt_neox": "GPTNeoXTokenizer",
        "smollm3": "PreTrainedTokenizerFast",
        "opt": "GPT2Tokenizer",
        "starcoder2": "GPT2Tokenizer",
    },
}
BEHAVIORS = ["isolated", "removed", "merged_with_previous", "merged_with_next", "contiguous"]
OPTIONS: list[dict[str, Any]] = [
    {},
    {"legacy": True},
    {"legacy": False, "add_bos_token": False},
    {"add_prefix_space": False, "add_bos_token": True},
    {"add_prefix_space": True, "split_special_tokens": True},
]
SPECIAL_TOKENS: list[dict[str, Any]] = [
    {"tokenizer_config.json": {"pad_token": "<left>", "additional_special_tokens": ["word"]}},
    {"tokenizer_config.json": {"mask_token": "<soft>", "extra_special_tokens": ["<right>"]}},
    {"special_tokens_map.json": {"eos_token": {"content": "</s>", "lstrip": True}}},
    {"added_tokens.json": {"<right>": 3000}},
    {
        "tokenizer_config.json": {
            "added_tokens_decoder": {
                "0": {"content": END, "special": True, "normalized": False},
                "1": {"content": "<s>", "rstrip": True, "special": True, "normalized": False},
            }
        },
        "special_tokens_map.json": {"eos_token": "<s>"},
    },
]

Files = dict[str, Any]


def folders() -> Iterator[tuple[str, Files]]:
    texts = awkward_lines(2000, seed=1)
    marks = normalizers.Sequence([normalizers.Prepend("▁"), normalizers.Replace(" ", "▁")])
    digits = byte_level(texts, pre.Digits(True), pre.ByteLevel(add_prefix_space=False))
    kinds = {"marks": marked(texts, None, marks), "bytes": digits}

    def files(tokenizer: Any, **config: Any) -> Files:
        named = {"bos_token": "<s>", "eos_token": END, "unk_token": END}
        description = json.loads(tokenizer.to_str())
        return {"tokenizer.json": description, "tokenizer_config.json": named | config}

    for kind, tokenizer in kinds.items():
        for name, model, options in itertools.product(CLASSES[kind], MODEL_TYPES[kind], OPTIONS):
            config = {"config.json": {"model_type": model}} if model else {}
            folder = files(tokenizer, tokenizer_class=name, **options) | config
            yield f"{kind}, {name}, {model}, {options}", folder
        for model, name in FAMILY_CLASSES[kind].items():
            configs = [{"tokenizer_class": name, **options} for options in OPTIONS[3:]]
            for named in [*configs, {}, {"tokenizer_class": "PreTrainedTokenizerFast"}]:
                folder = files(tokenizer, **named) | {"config.json": {"model_type": model}}
                yield f"{model}, {named}", folder
    for name, more in itertools.product(["GPT2Tokenizer", "TokenizersBackend"], SPECIAL_TOKENS):
        folder = files(digits, tokenizer_class=name, **more.get("tokenizer_config.json", {}))
        if "added_tokens.json" in more:
            more = {"added_tokens.json": dict.fromkeys(["<right>"], digits.get_vocab_size())}
        yield f"{name}, {more}", more | folder
    splits = [(Regex(pattern), "isolated", False) for pattern in PATTERNS]
    splits += itertools.product([" ", "..", Regex(r"\d|\s+")], BEHAVIORS, [False, True])
    # The space in front of each piece shows where the pattern has split.
    pieces = pre.ByteLevel(add_prefix_space=True, use_regex=False)
    for split in itertools.starmap(pre.Split, splits):
        digits.pre_tokenizer = pre.Sequence([split, pieces])
        yield str(split), files(digits, tokenizer_class="TokenizersBackend")


def transformers_ids(source: str, texts: list[str]) -> list[int]:
    tokenizer = transformers.AutoTokenizer.from_pretrained(source)
    ends = next(iter(tokenizer("").input_ids), None), tokenizer.eos_token_id
    return [id for ids in tokenizer(texts)["input_ids"] for id in as_record(ids, *ends)]


def compare_all(options: argparse.Namespace, scratch: Path) -> list[str]:
    texts = [line + "." for line in awkward_lines(300, seed=2) if not line.startswith("<s>")]
    records = scratch / "records.json"
    records.write_text(json.dumps([{"text": text} for text in texts]))
    sources = {name: name for name in options.hub}
    for name, files in folders():
        sources[name] = tempfile.mkdtemp(dir=scratch)
        for file, content in files.items():
            Path(sources[name], file).write_text(json.dumps(content))
    different = [
        name
        for name, source in sources.items()
        if plait_ids(options.plait, records, source, scratch / "ids.bin")
        != transformers_ids(source, texts)
    ]
    print(f"Every id is equal in {len(sources) - len(different)} of {len(sources)} folders.")
    return different


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    real = [
        "openai-community/gpt2",
        "HuggingFaceTB/SmolLM2-135M-Instruct",
        "FacebookAI/roberta-base",
        "EleutherAI/pythia-70m",
        "HuggingFaceTB/SmolLM3-3B",
    ]
    parser.add_argument("--hub", nargs="*", default=real, help="real tokenizers to compare")
    parser.add_argument("--plait", type=Path, default=Path(__file__).parents[1] / "build/plait")
    transformers.logging.set_verbosity_error()
    with tempfile.TemporaryDirectory() as scratch:
        different = compare_all(parser.parse_args(), Path(scratch))
    for name in different:
        print(f"DIFFERENT: {name}")
    return 1 if different else 0


if __name__ == "__main__":
    sys.exit(main())
