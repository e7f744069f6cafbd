"""Checks that Plait and Transformers agree on small random models of every family.

Usage: scripts/peers-python benchmarks/transformers_peer/agreement.py [FAMILY...]
"""

import argparse
import json
import sys
import tempfile
from pathlib import Path
from typing import Any

import torch
import transformers
from common import (
    Score,
    greedy,
    load,
    mean_loss,
    plait,
    plait_json,
    prompt_flags,
    quiet_transformers,
    train_with_adamw,
)
from safetensors.torch import load_file, save_file
from small_models import CASES, FORMS, Case
from tokenizers import (
    ByteLevelBPETokenizer,
    Tokenizer,
    decoders,
    models,
    pre_tokenizers,
    processors,
    trainers,
)

PROMPTS = [[5, 100, 0, 64, 63, 17, 33, 34, 67, 9, 71], [42], [99, 3, 50, 51]]
NEW_TOKENS = 20
STEPS, BATCH, SEQUENCE = 12, 4, 19
LAYOUTS = {"1 rank": (1, 1, 1), "tensor 4": (1, 1, 4), "2 x 2 x 2": (2, 2, 2)}
CONFIG = f"""
model: {{dropout: 0}}
data: {{seq_len: {SEQUENCE}, shuffle: false}}
parallel: {{tensor: {{grain: 8}}}}
train: {{steps: {STEPS}, global_batch: {BATCH}, device: cpu, precision: fp32}}
optimizer: {{lr: 1e-3, decay: constant, betas: [0.9, 0.95], weight_decay: 0.1, clip_norm: 1}}
"""


class Comparison:
    def __init__(self, scratch: Path) -> None:
        self.score = Score()
        self.scratch = scratch
        self.config = scratch / "train.yaml"
        self.config.write_text(CONFIG)
        count = STEPS * BATCH * SEQUENCE + 1
        tokens = torch.randint(101, (count,), generator=torch.Generator().manual_seed(1))
        self.tokens = scratch / "tokens.bin"
        tokens.numpy().astype("<u2").tofile(self.tokens)
        self.batches = tokens.unfold(0, SEQUENCE + 1, SEQUENCE).split(BATCH)

    def new_folder(self) -> Path:
        return Path(tempfile.mkdtemp(dir=self.scratch))

    def generate(self, source: Path, tensor: int = 1) -> tuple[list[list[int]], Any]:
        """Plait's greedy ids for each prompt, and the logits that it chose them from."""
        file = self.new_folder() / "logits.safetensors"
        result = plait_json(
            "generate",
            f"model.pretrained={source}",
            f"parallel.tensor={{size: {tensor}, grain: 8}}",
            *prompt_flags(PROMPTS),
            *["--max-new-tokens", NEW_TOKENS, "--temperature", 0, "--ignore-eos", "--logits", file],
            ranks=tensor,
        )
        logits = load_file(file)
        return result["ids"], torch.stack([logits[str(i)] for i in range(len(PROMPTS))])

    def check_logits(self, what: str, model: Any, ids: list[list[int]], logits: Any) -> None:
        with torch.no_grad():
            theirs = [
                model(torch.tensor([prompt + new[:-1]])).logits[0, len(prompt) - 1 :]
                for prompt, new in zip(PROMPTS, ids, strict=True)
            ]
        self.score.within(what, (logits - torch.stack(theirs)).abs().max().item(), 1e-4)

    def export(self, source: Path, *flags: str) -> Path:
        out = self.new_folder()
        plait("export", source, out, *flags)
        return out

    def torch_losses(self, model: Any) -> list[float]:
        losses = (mean_loss(model, batch) for batch in self.batches)
        return [step["loss"] for step in train_with_adamw(model, losses, lr=1e-3)]

    def train(self, source: Path, layout: tuple[int, int, int]) -> Path:
        run = self.new_folder()
        data, pipeline, tensor = layout
        plait(
            *["train", self.config, f"model.pretrained={source}", f"data.train={self.tokens}"],
            *[f"parallel.pipeline.size={pipeline}", f"parallel.tensor.size={tensor}"],
            *["parallel.data.zero=3", f"output={run}"],
            ranks=data * pipeline * tensor,
        )
        return run

    def check_training(self, source: Path, layout: str, theirs: list[float]) -> Path:
        run = self.train(source, LAYOUTS[layout])
        lines = (run / "metrics.jsonl").read_text().splitlines()
        gaps = [abs(json.loads(a)["loss"] - b) for a, b in zip(lines, theirs, strict=True)]
        self.score.within(f"loss over {STEPS} AdamW steps, {layout}", max(gaps), 2e-5)
        return run

    def check_case(self, case: Case) -> None:
        print(case.name)
        model, source = case.make(), self.new_folder()
        case.save(model, source)
        expected = [greedy(model, prompt, NEW_TOKENS) for prompt in PROMPTS]
        for tensor in (3, 1):
            ids, logits = self.generate(source, tensor)
            self.check_logits(f"logits, tensor {tensor}", model, ids, logits)
            self.score.equal(f"greedy ids, tensor {tensor}", ids, expected)
        self.check_logits("logits of the export", load(self.export(source)), ids, logits)
        if case.family == "codegen":
            converted = load(self.export(source, "--as", "gptj"))
            self.score.equal("class after --as gptj", type(converted).__name__, "GPTJForCausalLM")
            self.check_logits("logits after --as gptj", converted, ids, logits)

        theirs = self.torch_losses(model)
        for name in LAYOUTS:
            run = self.check_training(source, name, theirs)
        self.check_logits(
            f"logits of the {name} run's export", load(self.export(run)), *self.generate(run)
        )

    def check_forms(self, case: Case) -> None:
        print(f"{case.name}, from other files")
        for name, save in FORMS.items():
            model, source = case.make(), self.new_folder()
            save(model, source)
            self.check_logits(f"logits, {name}", model, *self.generate(source))
            exported = load_file(self.export(source) / "model.safetensors")
            state = model.state_dict()
            types = {"fp16": torch.float16, "bf16": torch.bfloat16}
            same = all(
                tensor.dtype == types.get(name, torch.float32) and state[key].equal(tensor.float())
                for key, tensor in exported.items()
            )
            self.score.equal(f"exported types and bits, {name}", same, True)

    def check_own_head(self, case: Case) -> None:
        print(f"{case.name}, tied by its config but with a head of its own")
        source = self.new_folder()
        case.make().save_pretrained(source)
        weights = load_file(source / "model.safetensors")
        weights["lm_head.weight"] = case.make(tie_word_embeddings=False).lm_head.weight.detach()
        save_file(weights, source / "model.safetensors", metadata={"format": "pt"})
        ids, logits = self.generate(source)
        self.check_logits("logits", load(source), ids, logits)
        self.check_logits("logits of the export", load(self.export(source)), ids, logits)

    def check_added_tokens(self, case: Case) -> None:
        print(f"{case.name}, with tokens added to its tokenizer")
        tokenizer = byte_fallback_tokenizer()
        model, source = case.make(vocab_size=len(tokenizer)), self.new_folder()
        model.save_pretrained(source)
        tokenizer.add_special_tokens({"pad_token": "<pad>"})
        tokenizer.add_tokens(["<tool>", "</tool>"])
        tokenizer.save_pretrained(source)
        model.resize_token_embeddings(len(tokenizer))
        self.check_logits("logits, tensor 3", model, *self.generate(source, tensor=3))
        run = self.check_training(source, "2 x 2 x 2", self.torch_losses(model))
        self.check_logits("logits of the run's export", load(self.export(run)), *self.generate(run))

    def check_byte_fallback(self, case: Case) -> None:
        print(f"{case.name}, with a byte-fallback tokenizer")
        tokenizer = byte_fallback_tokenizer()
        model, source = case.make(vocab_size=len(tokenizer)), self.new_folder()
        model.save_pretrained(source)
        tokenizer.save_pretrained(source)
        text = "Checks  that café, 日本語 and 😀 agree"
        ours = plait_json(
            *["generate", f"model.pretrained={source}", "--prompt", text, "--ignore-eos"],
            *["--max-new-tokens", NEW_TOKENS, "--temperature", 0],
        )
        prompt = tokenizer(text).input_ids
        self.score.equal("greedy ids from text", ours["ids"], [greedy(model, prompt, NEW_TOKENS)])
        exported = transformers.AutoTokenizer.from_pretrained(self.export(source))
        self.score.equal("the exported tokenizer's ids", exported(text).input_ids, prompt)

    def check_fresh_run(self, family: str) -> None:
        print(f"{family}, trained from fresh weights with a bare byte-level tokenizer")
        tokenizer, files, run = ByteLevelBPETokenizer(), self.new_folder(), self.new_folder()
        tokenizer.train([__file__], vocab_size=400, show_progress=False)
        if family == "llama":
            tokenizer.save_model(str(files))
        else:
            tokenizer.save(str(files / "tokenizer.json"))
        # Transformers cannot run a Qwen3.5 without full attention, which each fourth block has.
        model = f"model={{type: {family}, layers: 4, hidden: 32, max_positions: 48}}"
        data = [f"data.train={self.tokens}", f"data.tokenizer={files}"]
        plait("train", self.config, model, *data, f"output={run}")
        # Beside these, Transformers cuts text in Qwen's way, whatever the tokenizer's file says.
        changes_tokenizer = family in ("qwen2", "qwen3_5_moe_text")
        exported = self.export(run, *["--allow-changed-tokenizer"] * changes_tokenizer)
        self.check_logits("logits of the export", load(exported), *self.generate(run))
        text = "Checks  that café and 2024 agree" + Path(__file__).read_text()
        ids = transformers.AutoTokenizer.from_pretrained(exported)(text).input_ids
        is_same = ids == tokenizer.encode(text).ids
        detail = "equal" if is_same else "changed"
        self.score.holds("the exported tokenizer's ids", is_same != changes_tokenizer, detail)


def byte_fallback_tokenizer() -> Any:
    """Llama 2's kind, trained on this file."""
    tokenizer = Tokenizer(models.BPE(unk_token="<unk>", fuse_unk=True, byte_fallback=True))
    tokenizer.pre_tokenizer = pre_tokenizers.Metaspace(prepend_scheme="first", split=False)
    tokenizer.decoder = decoders.Sequence([decoders.Replace("▁", " "), decoders.ByteFallback()])
    tokenizer.post_processor = processors.TemplateProcessing("<s> $A", special_tokens=[("<s>", 1)])
    special = ["<unk>", "<s>", "</s>", *(f"<0x{byte:02X}>" for byte in range(256))]
    trainer = trainers.BpeTrainer(vocab_size=500, special_tokens=special, show_progress=False)
    lines = Path(__file__).read_text().splitlines()
    tokenizer.train_from_iterator([line for line in lines if line.isascii()], trainer)
    return transformers.PreTrainedTokenizerFast(
        tokenizer_object=tokenizer, bos_token="<s>", eos_token="</s>", unk_token="<unk>"
    )


def main() -> int:
    families = sorted({case.family for case in CASES})
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("family", nargs="*", help=f"of {', '.join(families)}; default: all")
    chosen = parser.parse_args().family or families
    if unknown := set(chosen) - set(families):
        parser.error(f"there is no family {unknown.pop()}")
    quiet_transformers()
    torch.set_num_threads(1)
    with tempfile.TemporaryDirectory() as scratch:
        comparison = Comparison(Path(scratch))
        for case in CASES:
            if case.family not in chosen:
                continue
            comparison.check_case(case)
            if case.name in ("GPT-2", "Llama 3"):
                comparison.check_forms(case)
                comparison.check_own_head(case)
            if case.name in ("GPT-2", "GPT-J"):
                comparison.check_added_tokens(case)
            if case.name == "Llama 3":
                comparison.check_byte_fallback(case)
        for family in chosen:
            comparison.check_fresh_run(family)
    return int(comparison.score.exit_status())


if __name__ == "__main__":
    sys.exit(main())
