"""Compares `plait tokenize` with the tokenizers library: every id, and the speed.

Usage: scripts/peers-python benchmarks/compare_tokenizers.py TEXT [--hub NAME...] [--speed]

It trains a small tokenizer of each supported style on TEXT, and downloads the named real ones.
Each then tokenizes TEXT, a seeded mix of awkward text, and that mix as JSON Lines.
"""

import argparse
import json
import random
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from huggingface_hub import hf_hub_download
from tokenizers import AddedToken, Regex, Tokenizer, models, normalizers, processors, trainers
from tokenizers import pre_tokenizers as pre

END = "<|endoftext|>"
LLAMA_3_PATTERN = (
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}{1,3}"
    r"| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"
)
ENDINGS = r"(?i:'s|'t|'re|'ve|'m|'ll|'d)?"
UPPER, LOWER = r"[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]", r"[\p{Ll}\p{Lm}\p{Lo}\p{M}]"
O200K_PATTERN = (
    rf"[^\r\n\p{{L}}\p{{N}}]?{UPPER}*{LOWER}+{ENDINGS}|[^\r\n\p{{L}}\p{{N}}]?{UPPER}+{LOWER}*{ENDINGS}"
    r"|\p{N}{1,3}| ?[^\s\p{L}\p{N}]+[\r\n/]*|\s*[\r\n]+|\s+(?!\S)|\s+"
)
CL100K_PATTERN = (
    r"'(?i:[sdmt]|ll|ve|re)|[^\r\n\p{L}\p{N}]?+\p{L}++|\p{N}{1,3}+| ?[^\s\p{L}\p{N}]++[\r\n]*+"
    r"|\s++$|\s*[\r\n]|\s+(?!\S)|\s"
)
FRAGMENTS = [
    *[
        "\u0301",
        "\u0323\u0307",
        "\u1112\u1161",
        "\u11ab",
        "\u212b",
        "\u0958",
        "=\u0338",
        "getX",
        "/",
    ],
    *["the", " cat", "Don't", "I'LL", "'s", "'", "...", "?!", "_", "<", "<|", "|>", "<0x41>"],
    *["café", "cafe\u0301", "Ångström", "straße", "ſ", "привет", "مرحبا", "नमस्ते", "สวัสดี"],
    *[
        "日本語",
        "。",
        "，",
        "한국어",
        "😀",
        "👩\u200d👩\u200d👧",
        "🇳🇴",
        "\ufffd",
        "\0",
        "\x1c",
        "▁",
    ],
    *["7", "2024", "3.14159", "٣", "²", "Ⅷ", "def f(x):\n    return x", "\t\tif (a != b) {"],
    *[" ", " ", " ", "  ", "   ", " " * 40, "\t", "\n", "\n\n", "\r\n", " \n", "\r", "\x85"],
    *["\xa0", "\u2003", "\u2028", "\u3000", "\u180e", "\u200b"],
    *[END, "<s>", "</s>", "<|im_start|>", "<left>", "<right>", "word", "two words", "<soft>"],
]
ADDED_TOKENS = [
    AddedToken("<left>", lstrip=True, normalized=False),
    AddedToken("<right>", rstrip=True, normalized=False),
    AddedToken("word", single_word=True, normalized=False),
    AddedToken("two words", normalized=True),
    AddedToken("<soft>", normalized=True),
]


def awkward_lines(count: int, seed: int) -> list[str]:
    chance = random.Random(seed)
    return ["".join(chance.choices(FRAGMENTS, k=chance.randrange(30))) for _ in range(count)]


def byte_level(texts: list[str], *steps: Any, **options: Any) -> Any:
    tokenizer = Tokenizer(models.BPE(**options))
    tokenizer.pre_tokenizer = pre.Sequence(list(steps))
    trainer = trainers.BpeTrainer(
        vocab_size=3000,
        special_tokens=[END, "<s>"],
        initial_alphabet=pre.ByteLevel.alphabet(),
        show_progress=False,
    )
    tokenizer.train_from_iterator(texts, trainer)
    return tokenizer


def marked(texts: list[str], step: Any, normalizer: Any = None, fallback: bool = True) -> Any:
    """Llama 2's kind. The alphabet is kept small, so that many characters fall back to bytes."""
    tokenizer = Tokenizer(models.BPE(unk_token="<unk>", fuse_unk=True, byte_fallback=fallback))
    tokenizer.pre_tokenizer = step
    tokenizer.normalizer = normalizer
    special = ["<unk>", "<s>", END, *(f"<0x{byte:02X}>" for byte in range(256))]
    trainer = trainers.BpeTrainer(
        vocab_size=3000, special_tokens=special, limit_alphabet=90, show_progress=False
    )
    tokenizer.train_from_iterator(texts, trainer)
    # As in Llama 2, the byte tokens are in the vocabulary, but are not added tokens.
    description = json.loads(tokenizer.to_str())
    description["added_tokens"] = description["added_tokens"][:3]
    return with_start_token(Tokenizer.from_str(json.dumps(description)))


def with_start_token(tokenizer: Any) -> Any:
    start = ("<s>", tokenizer.token_to_id("<s>"))
    tokenizer.post_processor = processors.TemplateProcessing("<s> $A", special_tokens=[start])
    return tokenizer


def trained_styles(texts: list[str]) -> Iterator[tuple[str, Any]]:
    gpt2 = pre.ByteLevel(add_prefix_space=False)
    only_bytes = pre.ByteLevel(add_prefix_space=False, use_regex=False)
    prefixed = pre.ByteLevel(add_prefix_space=True)
    llama_3 = pre.Split(Regex(LLAMA_3_PATTERN), "isolated")
    inverted = pre.Split(Regex(LLAMA_3_PATTERN), "removed", invert=True)
    yield "GPT-2", byte_level(texts, gpt2)
    yield "prefix space", byte_level(texts, prefixed)
    yield "StarCoder", byte_level(texts, pre.Digits(individual_digits=True), gpt2)
    yield "digit runs, prefix", byte_level(texts, pre.Digits(), prefixed)
    yield "Llama 3", with_start_token(byte_level(texts, llama_3, only_bytes, ignore_merges=True))
    yield "inverted pattern", byte_level(texts, inverted, only_bytes)
    yield "other pattern", byte_level(texts, pre.Split(Regex(r"\s*\d\d?"), "isolated"), gpt2)
    yield "no pattern", byte_level(texts, only_bytes)
    for name, pattern in {
        "Qwen": LLAMA_3_PATTERN.replace("{1,3}", ""),
        "o200k": O200K_PATTERN,
        "Tekken": O200K_PATTERN.replace(ENDINGS, "").replace("{1,3}", ""),
        "cl100k": CL100K_PATTERN,
    }.items():
        tokenizer = byte_level(texts, pre.Split(Regex(pattern), "isolated"), only_bytes)
        tokenizer.normalizer = normalizers.NFC() if name == "Qwen" else None
        yield name, tokenizer
    replacing = byte_level(texts, gpt2)
    replacements = [normalizers.Replace("\r", ""), normalizers.Replace("...", "\u2026")]
    replacing.normalizer = normalizers.Sequence([*replacements, normalizers.NFC()])
    yield "replacements, NFC", replacing
    after_spaces = pre.Split(" ", "merged_with_previous")
    yield "Gemma", marked(texts, after_spaces, normalizers.Replace(" ", "▁"))
    codegen = byte_level(texts, gpt2)
    codegen.add_tokens([blank * count for blank in " \t" for count in range(2, 32)])
    yield "CodeGen", codegen
    marks = normalizers.Sequence([normalizers.Prepend("▁"), normalizers.Replace(" ", "▁")])
    yield "Llama 2, normalizer", marked(texts, None, marks)
    yield "Llama 2, Metaspace", marked(texts, pre.Metaspace(prepend_scheme="first", split=False))
    yield "Metaspace, split", marked(texts, pre.Metaspace())
    yield "digits, Metaspace", marked(texts, pre.Sequence([pre.Digits(True), pre.Metaspace()]))
    yield "no byte fallback", marked(texts, pre.Metaspace(prepend_scheme="never"), fallback=False)


def plait_ids(program: Path, file: Path, source: str, out: Path) -> list[int]:
    command = [str(program), "tokenize", str(file), "--tokenizer", source, "--out", str(out)]
    subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
    is_wide = np.fromfile(out, "<i4", count=1)[0] == 20240801
    return list(np.fromfile(out, "<u4" if is_wide else "<u2", offset=1024).tolist())


def read_exactly(file: Path) -> str:
    return file.read_bytes().decode("utf-8-sig")


def as_record(ids: list[int], start: int | None, end: int) -> list[int]:
    """A record has one start token at most, and one end-of-text, though its text holds them too."""
    if ids[:2] == [start, start]:
        ids = ids[1:]
    return ids if ids[-1:] == [end] else [*ids, end]


def library_ids(tokenizer: Any, file: Path) -> list[int]:
    if file.suffix != ".jsonl":
        return list(tokenizer.encode(read_exactly(file), add_special_tokens=False).ids)
    texts = [json.loads(line)["text"] for line in file.read_text().splitlines()]
    start, end_id = next(iter(tokenizer.encode("").ids), None), tokenizer.token_to_id(END)
    records = tokenizer.encode_batch(texts)
    return [id for record in records for id in as_record(record.ids, start, end_id)]


def verdict(tokenizer: Any, ours: list[int], theirs: list[int]) -> str:
    if ours == theirs:
        return f"{len(ours)} equal"
    at = next((i for i, (a, b) in enumerate(zip(ours, theirs, strict=False)) if a != b), 0)
    near = slice(max(0, at - 2), at + 4)
    shown = [[tokenizer.id_to_token(id) for id in ids[near]] for ids in (ours, theirs)]
    return f"DIFFERENT at {at}: {shown[0]} for {shown[1]}"


def compare_speed(program: Path, tokenizer: Any, source: str, text: Path, folder: Path) -> None:
    """Plait's time covers the whole command; the library's only its fastest batch call."""
    content = read_exactly(text)
    content *= max(1, 20_000_000 // len(content))
    file = folder / "long.txt"
    file.write_bytes(content.encode())
    batch = [content[start : start + 10_000] for start in range(0, len(content), 10_000)]
    command = [str(program), "tokenize", str(file), "--tokenizer", source]
    ours, theirs = [], []
    for _ in range(3):
        start = time.perf_counter()
        subprocess.run(
            [*command, "--out", str(folder / "ids.bin")], check=True, capture_output=True
        )
        middle = time.perf_counter()
        tokenizer.encode_batch_fast(batch)
        ours.append(file.stat().st_size / 1e6 / (middle - start))
        theirs.append(file.stat().st_size / 1e6 / (time.perf_counter() - middle))
    plait, library = statistics.median(ours), statistics.median(theirs)
    print(f"  Plait {plait:.1f} MB/s, tokenizers {library:.1f} MB/s: {plait / library:.1f}x")


def compare_all(options: argparse.Namespace, folder: Path) -> bool:
    lines = awkward_lines(12_000, seed=0)
    files = [options.text, folder / "awkward.txt", folder / "awkward.jsonl"]
    files[1].write_bytes("".join(lines).encode())
    files[2].write_text("".join(json.dumps({"text": line}) + "\n" for line in lines[:3000]))
    verdicts: list[str] = []

    def compare(name: str, tokenizer: Any, source: str) -> None:
        for file in files:
            ours = plait_ids(options.plait, file, source, folder / "ids.bin")
            verdicts.append(verdict(tokenizer, ours, library_ids(tokenizer, file)))
        print(f"{name:38}" + "".join(f"{text:>22}" for text in verdicts[-3:]), flush=True)

    print(" " * 38 + "".join(f"{file.name:>22}" for file in files))
    for name in options.hub:
        # Its tokenizer_config.json could overrule it: compare_tokenizer_folders.py covers that.
        alone = shutil.copy(hf_hub_download(name, "tokenizer.json"), tempfile.mkdtemp(dir=folder))
        tokenizer = Tokenizer.from_file(alone)
        compare(name, tokenizer, alone)
        if options.speed:
            compare_speed(options.plait, tokenizer, name, options.text, folder)

    texts = read_exactly(options.text)[:200_000].splitlines(True) + awkward_lines(300, seed=1)
    for name, tokenizer in trained_styles(texts):
        saved = Path(tempfile.mkdtemp(dir=folder))
        if name == "GPT-2":
            tokenizer.model.save(str(saved))
            (saved / "tokenizer_config.json").write_text(json.dumps({"bos_token": "<s>"}))
            compare("vocab.json and merges.txt", tokenizer, str(saved))
        tokenizer.add_tokens(ADDED_TOKENS)
        tokenizer.save(str(saved / "tokenizer.json"))
        compare(name, tokenizer, str(saved))
    return all(text.endswith("equal") for text in verdicts)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("text", type=Path, help="a UTF-8 text of about a megabyte")
    real = ["openai-community/gpt2", "HuggingFaceTB/SmolLM2-135M-Instruct", "EleutherAI/pythia-70m"]
    parser.add_argument("--hub", nargs="*", default=real, help="real tokenizers to compare")
    parser.add_argument("--speed", action="store_true", help="also time the real tokenizers")
    parser.add_argument("--plait", type=Path, default=Path(__file__).parents[1] / "build/plait")
    with tempfile.TemporaryDirectory() as folder:
        all_equal = compare_all(parser.parse_args(), Path(folder))
    print("Every id is equal." if all_equal else "Some ids differ.")
    return 0 if all_equal else 1


if __name__ == "__main__":
    sys.exit(main())
