"""One rank of a peer. It does one timed piece of work for each line on its standard input.

Usage: peer.py SETUP WORKLOAD_JSON RANK RANKS RENDEZVOUS_FILE
It answers with a line of JSON when it is ready, and after each piece.
"""

import json
import os
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from benchmarks.training.workload import Workload

Work = Callable[[], object]


class Block(nn.Module):
    def __init__(self, w: Workload) -> None:
        super().__init__()
        self.w = w
        self.attention_norm = nn.LayerNorm(w.hidden)
        self.qkv = nn.Linear(w.hidden, 3 * w.hidden)
        self.out = nn.Linear(w.hidden, w.hidden)
        self.mlp_norm = nn.LayerNorm(w.hidden)
        self.up = nn.Linear(w.hidden, 4 * w.hidden)
        self.down = nn.Linear(4 * w.hidden, w.hidden)

    def forward(self, x: Tensor) -> Tensor:
        mixed = attend(self.qkv(self.attention_norm(x)), self.w)
        x = x + functional.dropout(self.out(mixed), self.w.dropout)
        wide = functional.gelu(self.up(self.mlp_norm(x)), approximate="tanh")
        return x + functional.dropout(self.down(wide), self.w.dropout)


def attend(qkv: Tensor, w: Workload) -> Tensor:
    q, k, v = (x.unflatten(2, (w.heads, -1)).transpose(1, 2) for x in qkv.chunk(3, dim=2))
    mixed = functional.scaled_dot_product_attention(q, k, v, dropout_p=w.dropout, is_causal=True)
    return mixed.transpose(1, 2).flatten(2)


class Gpt(nn.Module):
    def __init__(self, w: Workload) -> None:
        super().__init__()
        self.w = w
        self.tokens = nn.Parameter(torch.empty(w.vocab, w.hidden))
        self.positions = nn.Parameter(torch.empty(w.sequence, w.hidden))
        self.blocks = nn.Sequential(*(Block(w) for _ in range(w.layers)))
        self.norm = nn.LayerNorm(w.hidden)

    def forward(self, ids: Tensor, targets: Tensor) -> Tensor:
        x = functional.embedding(ids, self.tokens) + self.positions
        x = self.norm(self.blocks(functional.dropout(x, self.w.dropout)))
        logits = functional.linear(x, self.tokens)
        return functional.cross_entropy(logits.flatten(0, 1), targets.flatten())


def from_transformers(w: Workload, **options: object) -> Any:
    """With fresh weights."""
    import transformers  # Takes seconds, which the other peers must not pay.

    names = {
        "layers": "num_hidden_layers",
        "hidden": "hidden_size",
        "heads": "num_attention_heads",
        "kv_heads": "num_key_value_heads",
        "head_size": "head_dim",
        "mlp_hidden": "intermediate_size",
        "expert_hidden": "intermediate_size",
        "experts": "num_local_experts",
        "experts_per_token": "num_experts_per_tok",
        "vocab": "vocab_size",
    }
    sizes = {names[key]: size for key, size in ({"kv_heads": w.heads} | w.sizes).items()}
    sizes["max_position_embeddings"] = w.sequence
    config = transformers.AutoConfig.for_model(
        w.family, **sizes, tie_word_embeddings=w.tied, bos_token_id=None, eos_token_id=None
    )
    return transformers.AutoModelForCausalLM.from_config(
        config, attn_implementation="sdpa", **options
    )


class FromTransformers(nn.Module):
    def __init__(self, w: Workload, experts_implementation: str) -> None:
        super().__init__()
        self.model = from_transformers(w, experts_implementation=experts_implementation)

    def forward(self, ids: Tensor, targets: Tensor) -> Tensor:
        logits = self.model(ids, use_cache=False).logits
        return functional.cross_entropy(logits.flatten(0, 1), targets.flatten())


def fresh_model(w: Workload, grouped: bool = False) -> nn.Module:
    if w.family != "gpt2":
        return FromTransformers(w, "grouped_mm" if grouped else "eager")
    # Built without memory first, so that no weight is drawn twice.
    with torch.device("meta"):
        model = Gpt(w)
    model.to_empty(device="cpu")
    for name, parameter in model.named_parameters():
        if parameter.dim() == 1:
            nn.init.constant_(parameter, 0 if name.endswith("bias") else 1)
        else:
            projects_out = name.endswith(("out.weight", "down.weight"))
            nn.init.normal_(parameter, std=0.02 * ((2 * w.layers) ** -0.5 if projects_out else 1))
    return model


def adamw(model: nn.Module) -> torch.optim.Optimizer:
    trained = [p for p in model.parameters() if p.requires_grad]
    groups = [
        {"params": [p for p in trained if p.dim() > 1], "weight_decay": 0.1},
        {"params": [p for p in trained if p.dim() == 1], "weight_decay": 0.0},
    ]
    return torch.optim.AdamW(groups, lr=3e-4, betas=(0.9, 0.95), fused=True)


def next_batch(w: Workload, ranks: int) -> tuple[Tensor, Tensor]:
    tokens = torch.randint(w.vocab, (w.batch // ranks, w.sequence + 1))
    return tokens[:, :-1].contiguous(), tokens[:, 1:].contiguous()


def pytorch_step(w: Workload, ranks: int, setup: str) -> Work:
    model = fresh_model(w, grouped="grouped" in setup)
    optimizer = adamw(model)
    if ranks > 1:
        model = nn.parallel.DistributedDataParallel(model, gradient_as_bucket_view=True)
    forward = torch.compile(model) if "compile" in setup else model

    def step() -> None:
        with torch.autocast("cpu", torch.bfloat16, enabled="autocast" in setup):
            loss = forward(*next_batch(w, ranks))
        loss.backward()
        nn.utils.clip_grad_norm_(model.parameters(), 1.0, foreach=True)
        optimizer.step()
        optimizer.zero_grad()

    return step


def deepspeed_step(w: Workload, ranks: int) -> Work:
    import deepspeed  # Takes seconds, which the other peers must not pay.

    model = fresh_model(w)
    config = {
        "train_micro_batch_size_per_gpu": w.batch // ranks,
        "gradient_clipping": 1.0,
        "zero_optimization": {"stage": 3},
    }
    engine, *_ = deepspeed.initialize(model=model, optimizer=adamw(model), config=config)

    def step() -> None:
        engine.backward(engine(*next_batch(w, ranks)))
        engine.step()

    return step


def attention_passes(w: Workload) -> Work:
    """The kernels alone, on contiguous heads, which suits them best."""
    shape = (w.batch, w.heads, w.sequence, w.hidden // w.heads)
    qkv = [(2 * torch.rand(shape) - 1).requires_grad_() for _ in range(3)]
    gradient = 2 * torch.rand(shape) - 1
    return lambda: torch.autograd.grad(
        functional.scaled_dot_product_attention(*qkv, is_causal=True), qkv, gradient
    )


def square_product(size: int) -> Work:
    a, b, out = (torch.rand(size, size) for _ in range(3))
    return lambda: torch.mm(a, b, out=out)


def work_for(setup: str, w: Workload, ranks: int) -> Work:
    if setup == "attention":
        return attention_passes(w)
    if setup == "product":
        return square_product(w.hidden)
    if setup == "zero3":
        return deepspeed_step(w, ranks)
    return pytorch_step(w, ranks, setup)


def peak_memory() -> int:
    words = Path("/proc/self/status").read_text().split()
    return 1024 * int(words[words.index("VmHWM:") + 1])


def main(setup: str, workload: str, rank: str, ranks: str, rendezvous: str) -> None:
    # Libraries print to standard output, so the answers get a copy of it to themselves.
    answers = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)
    if int(ranks) > 1:
        torch.distributed.init_process_group(
            "gloo", f"file://{rendezvous}", rank=int(rank), world_size=int(ranks)
        )
    work = work_for(setup, Workload(**json.loads(workload)), int(ranks))
    print("{}", file=answers, flush=True)
    for _ in sys.stdin:
        start = time.perf_counter()
        work()
        answer = {"seconds": time.perf_counter() - start, "memory": peak_memory()}
        print(json.dumps(answer), file=answers, flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
