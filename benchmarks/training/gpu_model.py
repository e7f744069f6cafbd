"""The peer's decoder, in plain PyTorch: GPT-2, Llama, Qwen3 or Qwen3-MoE, perhaps with adapters.

It runs under bf16 autocast, with a residual stream in bf16, as Plait's is.
"""

from collections.abc import Sequence
from typing import TypeAlias

import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.nn.attention.flex_attention import BlockMask, flex_attention

from benchmarks.training.workload import Workload

# Which keys a query sees: all earlier ones, or those of its document. FlexAttention has no backward
# pass on a CPU, which therefore gets a dense mask.
Mask: TypeAlias = BlockMask | Tensor | None


def head_size(w: Workload) -> int:
    return w.head_size or w.hidden // w.heads


def make_norm(w: Workload, width: int) -> nn.Module:
    return nn.LayerNorm(width) if w.family == "gpt2" else nn.RMSNorm(width, eps=1e-6)


class Projection(nn.Module):
    """One product for several parts, such as q, k and v. Each part has an adapter of its own."""

    def __init__(self, w: Workload, inputs: int, parts: Sequence[int], lora_rank: int) -> None:
        super().__init__()
        self.parts, self.rank = list(parts), lora_rank
        self.base = nn.Linear(inputs, sum(parts), bias=w.family == "gpt2")
        if lora_rank:
            self.lora_a = nn.Linear(inputs, lora_rank * len(parts), bias=False)
            self.lora_b = nn.ModuleList(nn.Linear(lora_rank, part, bias=False) for part in parts)

    def forward(self, x: Tensor) -> Sequence[Tensor]:
        outputs: Sequence[Tensor] = self.base(x).split(self.parts, dim=-1)
        if not self.rank:
            return outputs
        hidden = (2 * self.lora_a(x)).split(self.rank, dim=-1)
        return [y + b(h) for y, b, h in zip(outputs, self.lora_b, hidden, strict=True)]


def rotate(x: Tensor, rotation: Tensor) -> Tensor:
    """x is [batch, sequence, heads, size], and rotation [2, batch, sequence, 1, size / 2]."""
    (first, second), (cos, sin) = x.chunk(2, dim=-1), rotation.unbind()
    return torch.cat([first * cos - second * sin, second * cos + first * sin], dim=-1)


class Attention(nn.Module):
    def __init__(self, w: Workload, lora_rank: int) -> None:
        super().__init__()
        self.w, self.size = w, head_size(w)
        queries, keys = w.heads * self.size, (w.kv_heads or w.heads) * self.size
        self.qkv = Projection(w, w.hidden, [queries, keys, keys], lora_rank)
        self.out = Projection(w, queries, [w.hidden], lora_rank)
        if w.family.startswith("qwen3"):
            self.q_norm, self.k_norm = make_norm(w, self.size), make_norm(w, self.size)

    def forward(self, x: Tensor, rotation: Tensor | None, mask: Mask) -> Tensor:
        q, k, v = (part.unflatten(-1, (-1, self.size)) for part in self.qkv(x))
        if self.w.family.startswith("qwen3"):
            q, k = self.q_norm(q.float()), self.k_norm(k.float())
        if rotation is not None:
            q, k = rotate(q, rotation), rotate(k, rotation)
        q, k, v = (part.bfloat16().transpose(1, 2) for part in (q, k, v))
        grouped = k.shape[1] < q.shape[1]
        if isinstance(mask, BlockMask):
            mixed = flex_attention(q, k, v, block_mask=mask, enable_gqa=grouped)
        else:
            mixed = functional.scaled_dot_product_attention(
                q, k, v, mask, self.w.dropout, is_causal=mask is None, enable_gqa=grouped
            )
        return self.out(mixed.transpose(1, 2).flatten(2))[0]


class Mlp(nn.Module):
    def __init__(self, w: Workload, lora_rank: int) -> None:
        super().__init__()
        self.gated, width = w.family != "gpt2", w.mlp_hidden or 4 * w.hidden
        self.up = Projection(w, w.hidden, [width, width] if self.gated else [width], lora_rank)
        self.down = Projection(w, width, [w.hidden], lora_rank)

    def forward(self, x: Tensor) -> Tensor:
        up = self.up(x)
        if self.gated:
            return self.down(functional.silu(up[0]) * up[1])[0]
        return self.down(functional.gelu(up[0], approximate="tanh"))[0]


class Experts(nn.Module):
    """Sorts the tokens by expert, and drops none. It is spared Plait's balance loss."""

    def __init__(self, w: Workload) -> None:
        super().__init__()
        self.w = w
        self.router = nn.Linear(w.hidden, w.experts, bias=False)
        self.up = nn.Parameter(torch.empty(w.experts, 2 * w.expert_hidden, w.hidden))
        self.down = nn.Parameter(torch.empty(w.experts, w.hidden, w.expert_hidden))

    def forward(self, x: Tensor) -> Tensor:
        tokens, choices = x.flatten(0, 1).bfloat16(), self.w.experts_per_token
        gates, chosen = self.router(tokens).float().softmax(dim=-1).topk(choices)
        gates = gates / gates.sum(dim=-1, keepdim=True)
        experts, order = chosen.flatten().sort()
        all_experts = torch.arange(self.w.experts, device=x.device)
        ends = torch.searchsorted(experts, all_experts, right=True, out_int32=True)

        def product(rows: Tensor, weights: Tensor) -> Tensor:
            return torch._grouped_mm(rows, weights.bfloat16().transpose(1, 2), offs=ends)

        gate, value = product(tokens[order // choices], self.up).chunk(2, dim=-1)
        routed = product(functional.silu(gate) * value, self.down)
        rows = torch.arange(len(order), device=x.device)
        places = torch.empty_like(order).scatter(0, order, rows)
        by_token = routed[places].unflatten(0, (-1, choices))
        return (by_token * gates[..., None]).sum(dim=1).bfloat16().view_as(x)


class Block(nn.Module):
    def __init__(self, w: Workload, lora_rank: int) -> None:
        super().__init__()
        self.dropout = nn.Dropout(w.dropout)
        self.attention_norm, self.attention = make_norm(w, w.hidden), Attention(w, lora_rank)
        self.mlp_norm = make_norm(w, w.hidden)
        self.mlp = Experts(w) if w.experts else Mlp(w, lora_rank)

    def forward(self, x: Tensor, rotation: Tensor | None, mask: Mask) -> Tensor:
        x = x + self.dropout(self.attention(self.attention_norm(x.float()), rotation, mask))
        return x + self.dropout(self.mlp(self.mlp_norm(x.float())))


class Loss(nn.Module):
    def __init__(self, w: Workload) -> None:
        super().__init__()
        self.norm, self.head = make_norm(w, w.hidden), nn.Linear(w.hidden, w.vocab, bias=False)

    def forward(self, x: Tensor, targets: Tensor, reduction: str = "mean") -> Tensor:
        logits = self.head(self.norm(x.float())).float().flatten(0, -2)
        return functional.cross_entropy(logits, targets.flatten(), reduction=reduction)


class Decoder(nn.Module):
    def __init__(self, w: Workload, lora_rank: int) -> None:
        super().__init__()
        self.w = w
        self.tokens = nn.Embedding(w.vocab, w.hidden)
        if w.family == "gpt2":
            self.positions = nn.Parameter(torch.empty(w.sequence, w.hidden))
        self.blocks = nn.ModuleList(Block(w, lora_rank) for _ in range(w.layers))
        self.loss = Loss(w)
        if w.tied:
            self.loss.head.weight = self.tokens.weight
        for name, parameter in self.named_parameters():
            if parameter.dim() > 1:
                nn.init.normal_(parameter, std=0 if "lora_b" in name else 0.02)
            if lora_rank and "lora" not in name:
                parameter.requires_grad = False
                if parameter.dim() > 1:
                    parameter.data = parameter.data.bfloat16()

    def embed(self, ids: Tensor, positions: Tensor) -> tuple[Tensor, Tensor | None]:
        x, rotation = self.tokens(ids), None
        if self.w.family == "gpt2":
            x = functional.dropout(x + self.positions, self.w.dropout)
        else:
            exponents = torch.arange(0, head_size(self.w), 2, device=x.device) / head_size(self.w)
            angles = positions[..., None, None] * 10000**-exponents
            rotation = torch.stack([angles.cos(), angles.sin()])
        return x.bfloat16(), rotation

    def hidden(self, ids: Tensor, positions: Tensor, mask: Mask) -> Tensor:
        x, rotation = self.embed(ids, positions)
        for block in self.blocks:
            x = block(x, rotation, mask)
        return x

    def forward(self, ids: Tensor, targets: Tensor, positions: Tensor, mask: Mask) -> Tensor:
        return self.loss(self.hidden(ids, positions, mask), targets)
