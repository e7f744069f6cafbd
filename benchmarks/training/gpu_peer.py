"""PyTorch at its best on one GPU, and Transformers for generation.

Each block and the loss are compiled. Attention is cuDNN's, or FlexAttention between documents.
Experts use grouped products, and the fused AdamW also clips. None of it is deterministic.
"""

import gc
import time
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from importlib import import_module
from typing import Any, TypeAlias

import torch
from torch import Tensor, nn
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.nn.attention.flex_attention import create_block_mask, create_mask

from benchmarks.training.gpu_model import Decoder, Mask
from benchmarks.training.gpu_pairs import PairBatch, pair_batches, pair_mask
from benchmarks.training.gpu_rows import WARM_UP, Dpo, Generation, Training
from benchmarks.training.peer import adamw, from_transformers

CUDNN_FIRST = [SDPBackend.CUDNN_ATTENTION, SDPBackend.FLASH_ATTENTION, SDPBackend.MATH]
DPO_BETA = 0.1

# Runs one step's forward pass.
StepLoss: TypeAlias = Callable[[], Tensor]


def count_parameters(row: Training | Generation) -> tuple[int, int]:
    """All of the peer's, and those that it trains."""
    with torch.device("meta"):
        if isinstance(row, Training):
            model = Decoder(row.w, row.lora_rank)
        else:
            model = from_transformers(row.w)
    sizes = [(p.numel(), p.requires_grad) for p in model.parameters()]
    return sum(size for size, _ in sizes), sum(size for size, trained in sizes if trained)


def positions_in_documents(ids: Tensor, end_of_text: int) -> Tensor:
    places = torch.arange(ids.shape[1], device=ids.device).expand_as(ids)
    starts = (ids == end_of_text).roll(1, dims=1)
    return places - (places * starts).cummax(dim=1).values


def document_mask(positions: Tensor) -> Mask:
    def sees(sample: Tensor, _head: Tensor, query: Tensor, key: Tensor) -> Tensor:
        return (key <= query) & (query - key <= positions[sample, query])

    batch, length = positions.shape
    create = create_block_mask if positions.is_cuda else create_mask
    return create(sees, batch, None, length, length, device=positions.device)


def free_the_gpu() -> None:
    """Gives back what PyTorch keeps of its last model, since Plait needs the memory."""
    torch.compiler.reset()
    gc.collect()
    torch.cuda.empty_cache()


@dataclass(frozen=True)
class Peer:
    device: str
    backend: str  # Of torch.compile.

    def step_seconds(self, row: Training, data: Any, in_fp8: bool = False) -> list[float]:
        """`data` is a stream of tokens, or for DPO the samples that Plait packed."""
        with torch.device(self.device):
            # As its users do: an odd vocabulary would put PyTorch on slow kernels.
            model = Decoder(replace(row.w, vocab=-(-row.w.vocab // 64) * 64), row.lora_rank)
        if in_fp8:
            # Its default recipe, with a scale for each tensor. Only this row needs the package.
            float8 = import_module("torchao.float8")
            config = float8.Float8LinearConfig(emulate=self.device == "cpu")
            float8.convert_to_float8_training(model.blocks, config=config)
        for module in (*model.blocks, model.loss):
            module.compile(**self.compiling)
        with sdpa_kernel(CUDNN_FIRST, set_priority=True):
            losses = self.dpo_losses if isinstance(row, Dpo) else self.token_losses
            return self.train(model, losses(model, row, data))[WARM_UP:]

    @property
    def compiling(self) -> dict[str, Any]:
        # A break in a graph would slow the peer unseen, so it is an error.
        return {"backend": self.backend, "fullgraph": True, "dynamic": False}

    def token_losses(self, model: Decoder, row: Training, tokens: Any) -> list[StepLoss]:
        make_mask = torch.compile(document_mask, **self.compiling)

        def loss(batch: Tensor) -> Tensor:
            ids, targets = (x.contiguous().to(self.device) for x in (batch[:, :-1], batch[:, 1:]))
            positions = positions_in_documents(ids, row.end_of_text)
            mask = make_mask(positions) if row.document else None
            with torch.autocast(self.device, torch.bfloat16):
                return model(ids, targets, positions, mask)

        samples = torch.from_numpy(tokens).unfold(0, row.w.sequence + 1, row.w.sequence)
        return [partial(loss, batch) for batch in samples.split(row.w.batch)]

    def dpo_losses(self, model: Decoder, row: Training, samples: Any) -> list[StepLoss]:
        make_mask = torch.compile(pair_mask, **self.compiling)

        def log_ratios(batch: PairBatch) -> Tensor:
            batch = batch.to(self.device)
            mask = make_mask(batch.pair, batch.answer)
            with torch.autocast(self.device, torch.bfloat16):
                return batch.log_ratios(model, mask)

        def loss(batch: PairBatch, under_reference: Tensor) -> Tensor:
            margins = DPO_BETA * (log_ratios(batch) - under_reference)
            return -nn.functional.logsigmoid(margins).mean()

        with torch.no_grad():
            return [partial(loss, b, log_ratios(b)) for b in pair_batches(samples, row.w.batch)]

    def train(self, model: Decoder, losses: list[StepLoss]) -> list[float]:
        optimizer = adamw(model)
        trained = [p for p in model.parameters() if p.requires_grad]
        times = []
        for step_loss in losses:
            start = time.perf_counter()
            loss = step_loss()
            loss.backward()
            # The fused kernel divides by this, which saves clipping a pass of its own.
            norm = nn.utils.get_total_norm([p.grad for p in trained], foreach=True)
            optimizer.grad_scale = norm.clamp(min=1)
            optimizer.step()
            optimizer.zero_grad()
            # Waits for the GPU, as Plait does once a step.
            if not loss.isfinite().item():
                raise FloatingPointError("The peer's loss is not finite.")
            times.append(time.perf_counter() - start)
        return times

    def generation_seconds(self, row: Generation) -> float:
        with torch.device(self.device):
            model = from_transformers(row.w, dtype=torch.bfloat16).eval()
            ids = torch.tensor(row.prompts())
        options = {"attention_mask": torch.ones_like(ids), "do_sample": not row.is_greedy}
        if not row.is_greedy:
            options |= {"top_k": row.top_k, "top_p": row.top_p}
        model.generate(ids, max_new_tokens=WARM_UP, **options).cpu()
        start = time.perf_counter()
        model.generate(ids, max_new_tokens=row.new_tokens, **options).cpu()
        return time.perf_counter() - start
