"""The models that are timed. All are trained with clipping and AdamW."""

from dataclasses import dataclass, replace


@dataclass(frozen=True)
class Workload:
    layers: int
    hidden: int
    heads: int
    vocab: int
    sequence: int
    batch: int
    dropout: float = 0.0
    family: str = "gpt2"
    tied: bool = True
    # These are left to the family where they are 0.
    kv_heads: int = 0
    head_size: int = 0
    mlp_hidden: int = 0
    experts: int = 0
    experts_per_token: int = 0
    expert_hidden: int = 0

    @property
    def sizes(self) -> dict[str, int]:
        """By Plait's keys."""
        keys = ["layers", "hidden", "heads", "vocab", "kv_heads", "head_size", "mlp_hidden"]
        keys += ["experts", "experts_per_token", "expert_hidden"]
        return {key: getattr(self, key) for key in keys if getattr(self, key)}

    @property
    def tokens(self) -> int:
        return self.batch * self.sequence

    @property
    def executed_flops_per_token(self) -> int:
        """Of a GPT-2. Flash attention makes seven products, each over the causal triangle alone."""
        block = 72 * self.hidden**2 + 7 * self.hidden * (self.sequence + 1)
        return self.layers * block + 6 * self.hidden * self.vocab


SHAPES = {
    "small": Workload(layers=4, hidden=512, heads=8, vocab=8192, sequence=512, batch=4),
    "awkward": Workload(layers=5, hidden=360, heads=9, vocab=5003, sequence=333, batch=6),
    "long": Workload(layers=3, hidden=384, heads=6, vocab=4096, sequence=2048, batch=2),
    "gpt2": Workload(layers=12, hidden=768, heads=12, vocab=50257, sequence=1024, batch=2),
}
QWEN3 = Workload(
    28, 1024, 16, 151936, 2048, 8, family="qwen3", kv_heads=8, head_size=128, mlp_hidden=3072
)
# A part of Qwen3-0.6B's blocks, and the same part of its vocabulary.
QWEN3_SHAPES = {
    "Qwen3, short": replace(QWEN3, layers=4, vocab=21705, sequence=512, batch=2),
    "Qwen3, long": replace(QWEN3, layers=2, vocab=10853, sequence=2048, batch=2),
}
SPARSE = Workload(
    4, 512, 8, 8192, 512, 8, family="mixtral", experts=16, experts_per_token=2, expert_hidden=512
)
