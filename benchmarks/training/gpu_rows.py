"""What the GPU benchmark times, and the targets, which are for an H100."""

import re
from dataclasses import dataclass, replace
from itertools import cycle, islice
from typing import Any

import numpy

from benchmarks.training.workload import QWEN3, SHAPES, Workload

WARM_UP = 3
STEPS = 10
EXACT = "train.exact=true"


@dataclass(frozen=True)
class Training:
    w: Workload
    target: float | None  # Of Plait's speed over PyTorch's.
    document: int = 0  # The mean length of packed documents. 0: attention sees the whole sample.
    lora_rank: int = 0  # On every projection.
    in_fp8: bool = False  # Only Plait is, for the target. It must also be ahead of the peer's fp8.

    @property
    def end_of_text(self) -> int:
        return self.w.vocab - 1

    def tokens(self, text: str) -> Any:
        """Those of all steps, as one stream.

        Each word or mark is an id, so that a few ids are as frequent as with a real tokenizer.
        """
        ids: dict[str, int] = {}
        words = re.findall(r" ?\w+| ?[^\w\s]+|\s+", text)
        stream = numpy.array([ids.setdefault(word, len(ids)) % self.end_of_text for word in words])
        stream = numpy.resize(stream, (WARM_UP + STEPS) * self.w.tokens + 1)
        if self.document:
            ends = numpy.random.default_rng(0).random(len(stream)) < 1 / self.document
            stream[ends] = self.end_of_text
        return stream

    def tiny(self) -> "Training":
        return replace(self, w=shrunk(self.w), document=min(self.document, 8))


@dataclass(frozen=True)
class Dpo(Training):
    """`document` is the mean length of a prompt, and of an answer. A token is a byte of the text.

    Both sides score the reference before the first step, which is not timed.
    """

    def pairs(self, text: str) -> list[dict[str, str]]:
        """Enough for all steps."""
        dice = numpy.random.default_rng(0)
        letters = cycle(text.encode("ascii", "replace").decode())

        def passage() -> str:
            length = dice.integers(self.document // 4, self.document * 7 // 4, endpoint=True)
            return "".join(islice(letters, numpy.clip(length, 2, self.w.sequence // 4)))

        count = (WARM_UP + STEPS) * self.w.tokens // (2 * self.document)
        return [
            {"prompt": passage(), "chosen": f"+{passage()}", "rejected": f"-{passage()}"}
            for _ in range(count)
        ]


@dataclass(frozen=True)
class Variant:
    """Plait with a setting that has a cost, beside itself without."""

    ordinary: Training
    setting: str
    target: float | None  # The most that a step may take, over an ordinary one.

    def tiny(self) -> "Variant":
        return replace(self, ordinary=self.ordinary.tiny())


@dataclass(frozen=True)
class Generation:
    w: Workload  # Its sequence is the most positions that the model has.
    top_k: int = 0  # With neither this nor top_p, generation is greedy.
    top_p: float = 1.0
    target: float | None = None  # In tokens/s.
    prompt: int = 32
    new_tokens: int = 256

    @property
    def is_greedy(self) -> bool:
        return self.top_k == 0 and self.top_p == 1

    def prompts(self) -> Any:
        return numpy.random.default_rng(0).integers(self.w.vocab, size=(self.w.batch, self.prompt))

    def tiny(self) -> "Generation":
        return replace(self, w=shrunk(self.w), prompt=4, new_tokens=8)


def shrunk(w: Workload) -> Workload:
    """The same kind of model, small enough for a CPU."""
    most = {"layers": 2, "hidden": 64, "heads": 4, "vocab": 301, "sequence": 32, "batch": 2}
    most |= {"kv_heads": 2, "head_size": 16, "mlp_hidden": 96}
    most |= {"experts": 4, "experts_per_token": 2, "expert_hidden": 32}
    sizes: dict[str, Any] = {key: min(getattr(w, key), size) for key, size in most.items()}
    return replace(w, **sizes)


GPT2 = replace(SHAPES["gpt2"], batch=32)
# GPT-Neo 1.3B's sizes, with GPT-2's blocks.
NEO = Workload(layers=24, hidden=2048, heads=16, vocab=50257, sequence=2048, batch=4)
# Llama 3.2 1B.
LLAMA1 = Workload(16, 2048, 32, 128256, 4096, 4, family="llama", kv_heads=8, mlp_hidden=8192)
# Some of the blocks of Llama 3 8B, and of Qwen3-30B-A3B, with a smaller vocabulary.
LLAMA8 = Workload(
    6, 4096, 32, 32000, 8192, 2, family="llama", tied=False, kv_heads=8, mlp_hidden=14336
)
SPARSE = replace(
    Workload(3, 2048, 32, 32000, 4096, 4, family="qwen3_moe", tied=False, kv_heads=4),
    head_size=128,
    experts=128,
    experts_per_token=8,
    expert_hidden=768,
)
# StarCoderBase-3B.
STARCODER = Workload(36, 2816, 22, 49152, 8192, 42, family="gpt_bigcode", kv_heads=1)

TRAINING = {
    "gpt2": Training(GPT2, 1.2),
    "gpt2-dropout": Training(replace(GPT2, dropout=0.1), 1.15),
    "neo": Training(NEO, 1.15),
    "neo-dropout": Training(replace(NEO, dropout=0.1), 1.15),
    "qwen": Training(QWEN3, 1.15),
    "qwen-documents": Training(QWEN3, 1.2, document=500),
    "qwen-lora": Training(replace(QWEN3, batch=4), 1.3, document=500, lora_rank=16),
    "qwen-dpo": Dpo(replace(QWEN3, batch=4), None, document=150, lora_rank=16),
    "llama1": Training(LLAMA1, 1.1),
    "llama1-documents": Training(LLAMA1, 1.1, document=700),
    "llama1-long": Training(replace(LLAMA1, layers=6, vocab=32000, sequence=32768, batch=1), 1.0),
    "llama8": Training(LLAMA8, 1.05),
    "llama8-fp8": Training(LLAMA8, 1.35, in_fp8=True),
    "llama8-documents": Training(LLAMA8, 1.12, document=1500),
    "llama8-lora": Training(
        replace(LLAMA8, sequence=2048, batch=4), 1.2, document=500, lora_rank=16
    ),
    "sparse": Training(SPARSE, 1.15),
}
ROWS: dict[str, Training | Variant | Generation] = {
    **TRAINING,
    "gpt2-exact": Variant(TRAINING["gpt2"], EXACT, 1.5),
    "qwen-exact": Variant(TRAINING["qwen"], EXACT, 1.3),
    "llama8-exact": Variant(TRAINING["llama8"], EXACT, 1.3),
    "sparse-exact": Variant(TRAINING["sparse"], EXACT, None),
    "llama8-nf4": Variant(TRAINING["llama8-lora"], "lora.quantize=nf4", 1.18),
    "llama8-offload": Variant(TRAINING["llama8"], "optimizer.offload=true", None),
    "qwen-linear": Variant(TRAINING["qwen"], "model.type=qwen3_5_text", None),
    "sparse-clamped": Variant(TRAINING["sparse"], "model.type=gpt_oss", None),
    "generate-one": Generation(replace(QWEN3, batch=1)),
    "generate-top-p": Generation(replace(QWEN3, batch=64), top_p=0.9),
    "generate-top-k": Generation(STARCODER, top_k=50, target=7000),
}
