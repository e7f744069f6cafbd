"""Compares Plait's chat templates with Transformers': the text, the ids and the counted tokens.

Usage: scripts/peers-python benchmarks/compare_chat_templates.py [TEMPLATE|FOLDER...] [--count N]

A folder brings its own tokenizer and template. A template file is run with small tokenizers that
know its tags. Without arguments it takes the tests' templates. Counted tokens are compared with
Transformers' mask if the template has {% generation %}. Otherwise each turn is compared with what
it adds to the conversation before it, wherever the template leaves both texts unchanged later.
Other people's marks may mean something else than Plait's turns, so read a difference in the counted
tokens with --verbose before taking it for a fault.
"""

import argparse
import datetime
import json
import random
import re
import subprocess
import sys
import tempfile
from collections import Counter
from pathlib import Path
from typing import Any

import transformers
from tokenizers import AddedToken, Tokenizer, models, normalizers, trainers
from tokenizers import pre_tokenizers as pre

ROOT = Path(__file__).parent.parent
STYLES = ROOT / "tests/data/fixtures/chat"
WORDS = [
    *["the", "weather", "in", "Paris", "is", "mild", "Hello", "42", "3.5", "assistant", "user"],
    *[
        "e\u0301te\u0301",
        "日本語",
        "🙂",
        "ß",
        '"so"',
        "it's",
        "a\\b",
        "<b>",
        "</b>",
        "[1]",
        "{{x}}",
    ],
    *["\n", "\n\n", "\t", "  ", "\u00a0", "\r\n", "&", "%s"],
]
Record = dict[str, Any]


class FixedDate(datetime.datetime):
    @classmethod
    def now(cls, tz: Any = None) -> "FixedDate":
        return cls(2025, 1, 1)


def fix_the_date() -> None:
    vars(transformers.utils.chat_template_utils)["datetime"] = FixedDate


def tags_in(template: str) -> list[str]:
    roles = [f"<|{role}|>" for role in ("system", "user", "assistant", "tool")]
    return sorted({*re.findall(r"<[^\s<>{}'\"\\]{2,40}>|\[/?[A-Z_]{4,}\]", template), *roles})


def sentence(draw: random.Random, tags: list[str], most: int) -> str:
    """It is sometimes empty, and sometimes has the template's own tags."""
    words = WORDS + tags if draw.random() < 0.05 else WORDS
    return " ".join(draw.choices(words, k=draw.randint(0, most)))


def argument(draw: random.Random, depth: int = 0) -> Any:
    kind = draw.randrange(4 if depth < 2 else 2)
    if kind == 0:
        return sentence(draw, [], 3)
    if kind == 1:
        # Plait takes a null within an argument for Arrow's padding.
        return draw.choice([0, -7, 2**70, 1.0, 0.1, 1e-7, 1e22, True, False, *[None][depth:]])
    if kind == 2:
        return [argument(draw, depth + 1) for _ in range(draw.randrange(3))]
    return {key: argument(draw, depth + 1) for key in draw.sample("zyAb", draw.randrange(3))}


def tool(name: str) -> Record:
    properties = {
        "where": {"type": "string", "description": "A <city>", "enum": ["Köln", "Paris"]},
        "days": {"type": "array", "description": "Which", "items": {"type": "integer"}},
    }
    parameters = {"type": "object", "properties": properties, "required": ["where"]}
    function = {"name": name, "description": "It's so", "parameters": parameters}
    return {"type": "function", "function": function}


def conversation(draw: random.Random, tags: list[str], rounds: int = 4, words: int = 9) -> Record:
    def turn(role: str) -> Record:
        message = {"role": role, "content": sentence(draw, tags, words)}
        if role == "assistant" and draw.random() < 0.2:
            message[draw.choice(["reasoning_content", "thinking"])] = sentence(draw, [], words)
        elif role == "assistant" and draw.random() < 0.1:
            message["content"] = f"<think>\n{sentence(draw, [], 4)}\n</think>\n\nSo."
        return message

    names = ["find", "add"][: draw.choice([0, 0, 1, 2])]
    messages = [turn("system")] if draw.random() < 0.4 else []
    for _ in range(draw.randint(1, rounds)):
        messages.append(turn("user"))
        while names and draw.random() < 0.4:
            calls: list[Record] = []
            for name in names[: draw.randint(1, 2)]:
                function = {"name": name, "arguments": {"where": argument(draw), "days": [1, 2]}}
                calls.append(
                    {"id": f"{draw.getrandbits(36):09x}", "type": "function", "function": function}
                )
            asking = turn("assistant") | {"tool_calls": calls}
            messages.append(asking | draw.choice([{}, {"content": ""}, {"content": None}]))
            for call in calls:
                messages.append(
                    turn("tool") | {"tool_call_id": call["id"], "name": call["function"]["name"]}
                )
        messages.append(turn("assistant"))
    if draw.random() < 0.1:
        messages.append(turn("user"))
    return {"messages": messages, "tools": [tool(name) for name in names] or None}


def write_tokenizer(folder: Path, kind: str, tags: list[str], size: int = 450) -> Path:
    """`bytes` is Qwen's kind. `marks` is SentencePiece's, with Phi-3's tags that swallow spaces."""
    if kind == "bytes":
        tokenizer = Tokenizer(models.BPE())
        tokenizer.normalizer = normalizers.NFC()
        tokenizer.pre_tokenizer = pre.ByteLevel(add_prefix_space=False)
        options: Record = {"initial_alphabet": pre.ByteLevel.alphabet()}
    else:
        tokenizer = Tokenizer(models.BPE(byte_fallback=True))
        tokenizer.pre_tokenizer = pre.Metaspace(prepend_scheme="first", split=False)
        options = {"special_tokens": [f"<0x{byte:02X}>" for byte in range(256)]}
    draw = random.Random(0)
    trainer = trainers.BpeTrainer(vocab_size=size, show_progress=False, **options)
    tokenizer.train_from_iterator((sentence(draw, [], 9) for _ in range(300)), trainer)
    tokenizer = Tokenizer.from_str(
        json.dumps(json.loads(tokenizer.to_str()) | {"added_tokens": []})
    )
    tokenizer.add_special_tokens(
        [
            AddedToken(tag, rstrip=kind == "marks" and tag == "<|end|>")
            for tag in ["<s>", "</s>", *tags]
        ]
    )
    folder.mkdir(parents=True, exist_ok=True)
    tokenizer.save(str(folder / "tokenizer.json"), pretty=False)
    (folder / "tokenizer_config.json").write_text('{"bos_token": "<s>", "eos_token": "</s>"}\n')
    return folder


def apply(tokenizer: Any, record: Record, count: int | None = None, **options: Any) -> Any:
    # Plait gives these templates an empty text for a null one.
    messages = [turn | {"content": turn["content"] or ""} for turn in record["messages"][:count]]
    return tokenizer.apply_chat_template(messages, tools=record["tools"], **options)


def expected_of(tokenizer: Any, record: Record) -> Record | None:
    """None if the template rejects the conversation."""
    is_marked = re.search(r"\{%-?\s*generation", str(tokenizer.chat_template)) is not None
    try:
        encoded = apply(tokenizer, record, return_assistant_tokens_mask=is_marked)
        return {
            "text": apply(tokenizer, record, tokenize=False),
            "prompted": apply(tokenizer, record, tokenize=False, add_generation_prompt=True),
            "ids": encoded["input_ids"],
            "counted": encoded.get("assistant_masks"),
        }
    except Exception:
        return None


def counted_by_prefixes(tokenizer: Any, record: Record, text: str) -> list[int] | None:
    """None if the template changes earlier text."""
    spans = []
    for turn, message in enumerate(record["messages"]):
        if message["role"] == "assistant":
            before = apply(tokenizer, record, turn, tokenize=False, add_generation_prompt=True)
            through = apply(tokenizer, record, turn + 1, tokenize=False).rstrip()
            if not text.startswith(through) or not through.startswith(before):
                return None
            spans.append((len(before), len(through)))
    encoded = tokenizer(text, add_special_tokens=False, return_offsets_mapping=True)
    return [
        any(a < end and start < b for a, b in spans) for start, end in encoded["offset_mapping"]
    ]


def runs_of(flags: list[int]) -> list[tuple[int, int]]:
    return [found.span() for found in re.finditer("1+", "".join(str(int(flag)) for flag in flags))]


def adds_only_prompts(tokenizer: Any, expected: Record, counted: list[int]) -> bool:
    """Many templates' marks take in some of the generation prompt, and the newline after a turn."""

    def letters(start: int, end: int) -> str:
        tokens = tokenizer.convert_ids_to_tokens(expected["ids"][start:end])
        return re.sub("[ĠĊ▁\\s]|<0x0A>", "", "".join(tokens))

    prompt = re.sub(r"\s", "", expected["prompted"][-80:])
    ours, theirs = runs_of(counted), runs_of(expected["counted"])
    return len(ours) == len(theirs) and all(
        a <= start and end <= b and letters(a, start) in prompt and not letters(end, b)
        for (start, end), (a, b) in zip(ours, theirs, strict=True)
    )


def loses_part(tokenizer: Any, record: Record, refusal: str) -> bool:
    """Whether Transformers' text stays the same when the part that Plait misses is changed."""
    found = re.search(r"leaves out the (text|reasoning|tool call).* of turn (\d+)", refusal)
    if not found:
        return False
    index = int(found[2]) - 1
    turn = record["messages"][index]
    text = turn["content"] or ""
    edits: list[Record] = [{"content": text + "§"}]
    if found[1] == "tool call":
        edits = [{"tool_calls": turn["tool_calls"][:-1]}]
    elif found[1] == "reasoning":
        edits = [{key: turn[key] + "§"} for key in ("reasoning_content", "thinking") if key in turn]
        edits += [{"content": text.replace("</think>", "§</think>")}] if "</think>" in text else []

    def rendered(edit: Record) -> Any:
        messages = [*record["messages"][:index], turn | edit, *record["messages"][index + 1 :]]
        return apply(tokenizer, record | {"messages": messages}, tokenize=False)

    return any(rendered(edit) == rendered({}) for edit in edits)


def verdict(tokenizer: Any, record: Record, ours: Record) -> str:
    expected = expected_of(tokenizer, record)
    if expected is None:
        return "both reject" if "prompted" not in ours else "WRONG: not rejected"
    if "prompted" not in ours:
        return "REFUSED: text"
    for key in ("text", "prompted", "ids"):
        if key in ours and ours[key] != expected[key]:
            return f"WRONG: {key}"
    if "refusal" in ours:
        is_lost = loses_part(tokenizer, record, ours["refusal"])
        return "refused, as the template loses a part" if is_lost else "REFUSED: turns"
    counted = expected["counted"] or counted_by_prefixes(tokenizer, record, expected["text"])
    if counted is None:
        return "equal, counted unchecked"
    if counted == ours["counted"]:
        return "equal"
    is_wider = expected["counted"] and adds_only_prompts(tokenizer, expected, ours["counted"])
    return "equal, the mask also has prompts or newlines" if is_wider else "OTHER counted tokens"


def compare(folder: Path, template: Path | None, options: argparse.Namespace) -> Counter[str]:
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
    if template:
        tokenizer.chat_template = template.read_text()
    draw = random.Random(options.seed)
    tags = tags_in(str(tokenizer.chat_template))
    records = [conversation(draw, tags) for _ in range(options.count)]
    lines = subprocess.run(
        [options.program, folder, *([template] if template else [])],
        input="".join(json.dumps(record) + "\n" for record in records),
        stdout=subprocess.PIPE,
        text=True,
    ).stdout.splitlines()
    if len(lines) != len(records):
        return Counter({"REFUSED: template": len(records)})
    verdicts: Counter[str] = Counter()
    for record, line in zip(records, lines, strict=True):
        ours = json.loads(line)
        verdicts[result := verdict(tokenizer, record, ours)] += 1
        if options.verbose and result[0].isupper() and verdicts[result] == 1:
            print(result, ours.get("refusal", ""), json.dumps(record), sep="\n  ")
            if "ids" in ours:
                tokens = tokenizer.convert_ids_to_tokens(ours["ids"])
                print("  Plait counts", ["".join(tokens[a:b]) for a, b in runs_of(ours["counted"])])
    return verdicts


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("paths", nargs="*", type=Path, default=sorted(STYLES.glob("*.jinja")))
    parser.add_argument("--count", type=int, default=200, help="conversations for each")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--verbose", action="store_true", help="show the first of each fault")
    parser.add_argument("--program", default=ROOT / "build/benchmarks/apply_chat_template")
    options = parser.parse_args()
    fix_the_date()
    total: Counter[str] = Counter()
    for path in options.paths:
        verdicts = compare(path, None, options) if path.is_dir() else Counter()
        for kind in () if path.is_dir() else ("bytes", "marks"):
            with tempfile.TemporaryDirectory() as scratch:
                folder = write_tokenizer(Path(scratch), kind, tags_in(path.read_text()))
                verdicts += compare(folder, path, options)
        print(f"{path.name}: {dict(verdicts)}", flush=True)
        total += verdicts
    print(f"In all: {dict(total)}")
    return any(result[0].isupper() for result in total)


if __name__ == "__main__":
    sys.exit(main())
