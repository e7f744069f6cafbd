"""The peer's DPO, on the samples that Plait packs.

A pair lies in a sample as [prompt, chosen, rejected]. So the peer too has no rows to pad, runs each
prompt once, and computes logits only for the answers. Every step has the same shapes.
"""

from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn.attention.flex_attention import create_block_mask, create_mask

from benchmarks.training.gpu_model import Decoder, Mask


class PairBatch(NamedTuple):
    # [batch, sequence]
    ids: Tensor
    positions: Tensor
    pair: Tensor  # Counts through the batch.
    answer: Tensor  # 1 in the chosen answer, -1 in the rejected one, and 0 where both see a token.
    # [rows]: the counted tokens, and then others of weight 0, up to the most that any batch has.
    rows: Tensor
    targets: Tensor
    weights: Tensor
    # [pairs]: those that have counted tokens, which a sample's padding has not.
    pairs: Tensor

    def to(self, device: str) -> "PairBatch":
        return PairBatch(*(tensor.to(device) for tensor in self))

    def log_ratios(self, model: Decoder, mask: Mask) -> Tensor:
        """log p(chosen) - log p(rejected), for each pair."""
        hidden = model.hidden(self.ids, self.positions, mask).flatten(0, 1)[self.rows]
        signed = -model.loss(hidden, self.targets, "none") * self.weights
        sums = signed.new_zeros(self.ids.numel() + 1)
        return sums.index_add(0, self.pair.flatten()[self.rows], signed)[self.pairs]


def pair_batches(samples: list[dict[str, Any]], batch: int) -> list[PairBatch]:
    """`samples` are those of `plait preview --json`."""
    keys = ["inputs", "targets", "positions", "counted", "preferences"]
    steps = torch.tensor([[sample[key] for key in keys] for sample in samples]).long().split(batch)
    most = max(int(step[:, keys.index("counted")].sum()) for step in steps)
    batches = []
    for step in steps:
        ids, targets, positions, counted, preferences = step.transpose(0, 1).contiguous()
        pair = (positions == 0).flatten().cumsum(0).view_as(ids)
        # A rejected answer's positions go on from the end of what it shares with the chosen one.
        rejected = preferences == -1
        shared = torch.zeros(ids.numel() + 1, dtype=torch.long)
        shared.scatter_reduce_(0, pair[rejected], positions[rejected], "amin", include_self=False)
        answer = preferences * (positions >= shared[pair])
        rows = counted.flatten().argsort(descending=True, stable=True)[:most]
        targets, weights = (x.flatten()[rows] for x in (targets, counted * preferences))
        pairs = pair[counted == 1].unique()
        batches.append(PairBatch(ids, positions, pair, answer, rows, targets, weights, pairs))
    return batches


def pair_mask(pair: Tensor, answer: Tensor) -> Mask:
    def sees(sample: Tensor, _head: Tensor, query: Tensor, key: Tensor) -> Tensor:
        is_own = (answer[sample, key] == 0) | (answer[sample, key] == answer[sample, query])
        return (key <= query) & (pair[sample, key] == pair[sample, query]) & is_own

    batch, length = pair.shape
    create = create_block_mask if pair.is_cuda else create_mask
    return create(sees, batch, None, length, length, device=pair.device)
