"""Writes recipes.json: the curves of z-loss, the balance loss, a cooldown and Muon in PyTorch.

Usage: scripts/peers-python tests/oracle/write_recipes.py

It also prints how far torch.optim.Muon, which iterates in bf16, is from Muon in fp32.
"""

import json
import math
from dataclasses import dataclass
from typing import Any

import numpy
import torch
import transformers
from write_models import ADAMW, BATCH, FOLDER, SEQUENCE, quiet_transformers

STEPS = 12
DECAY = 0.1


@dataclass
class Recipe:
    model: str
    z_loss: float = 0
    balance_loss: float = 0
    cooldown: bool = False
    muon: bool = False
    batch: int = BATCH

    def arguments(self) -> list[str]:
        keys = [f"train.steps={STEPS}", f"train.z_loss={self.z_loss}"]
        keys += [f"train.balance_loss={self.balance_loss}", f"train.global_batch={self.batch}"]
        if self.muon:
            keys.append("optimizer.type=muon")
        if self.cooldown:
            keys.append("optimizer={decay: linear, warmup_steps: 2, cooldown_steps: 5}")
        return keys

    def rate(self, step: int) -> float:
        share = min(step / 2, 1, (STEPS - step) / 5) if self.cooldown else 1
        return float(ADAMW["lr"] * share)


RECIPES = {
    "z_loss": Recipe("llama_grouped_biased", z_loss=0.05),
    "cooldown": Recipe("llama_grouped_biased", cooldown=True),
    "muon": Recipe("llama_grouped_biased", muon=True),
    "muon_on_fused_weights": Recipe("gpt2", muon=True),
    "balance_loss": Recipe("mixtral", balance_loss=1),
    "everything": Recipe("qwen2_moe", z_loss=0.01, balance_loss=0.1, cooldown=True, muon=True),
} | {name: Recipe(name, batch=6) for name in ["mixtral", "qwen2_moe", "qwen3_moe"]}


def orthogonalised(direction: Any) -> Any:
    x = direction / direction.norm().clamp(min=1e-7)
    tall = x.shape[0] > x.shape[1]
    x = x.T if tall else x
    for _ in range(5):
        gram = x @ x.T
        x = 3.4445 * x + (-4.7750 * gram + 2.0315 * gram @ gram) @ x
    return x.T if tall else x


def matrices_in(name: str, tensor: Any) -> list[Any]:
    """Views of those that Muon takes apart."""
    if name.endswith("gate_up_proj"):
        return [half for expert in tensor for half in expert.chunk(2)]
    if name.endswith("c_attn.weight"):
        return list(tensor.chunk(3, dim=1))
    return list(tensor) if tensor.dim() == 3 else [tensor]


class Muon(torch.optim.Optimizer):
    def __init__(self, named: list[tuple[str, Any]]) -> None:
        super().__init__([parameter for _, parameter in named], {"lr": 0})
        self.named = named
        self.momenta = {name: torch.zeros_like(parameter) for name, parameter in named}

    @torch.no_grad()
    def step(self, closure: None = None) -> None:
        rate = self.param_groups[0]["lr"]
        for name, weight in self.named:
            self.momenta[name] = 0.95 * self.momenta[name] + 0.05 * weight.grad
            direction = 0.05 * weight.grad + 0.95 * self.momenta[name]
            weight *= 1 - rate * DECAY
            for w, d in zip(matrices_in(name, weight), matrices_in(name, direction), strict=True):
                w -= rate * 0.2 * math.sqrt(max(w.shape)) * orthogonalised(d)


def optimizers_of(model: Any, recipe: Recipe, torch_muon: bool) -> list[Any]:
    def uses_muon(name: str, parameter: Any) -> bool:
        in_block = ".layers." in name or ".h." in name
        return recipe.muon and in_block and parameter.dim() > 1 and "gate.weight" not in name

    named = [(n, p) for n, p in model.named_parameters() if uses_muon(n, p)]
    rest = [p for n, p in model.named_parameters() if not uses_muon(n, p)]
    groups = [
        {"params": [p for p in rest if p.dim() > 1], "weight_decay": DECAY},
        {"params": [p for p in rest if p.dim() == 1], "weight_decay": 0.0},
    ]
    adamw = torch.optim.AdamW(groups, betas=(0.9, 0.95), **ADAMW)
    if torch_muon:
        matrices = [parameter for _, parameter in named]
        return [adamw, torch.optim.Muon(matrices, adjust_lr_fn="match_rms_adamw")]
    return [adamw, Muon(named)] if named else [adamw]


def balance_of(router_logits: list[Any], per_token: int) -> tuple[Any, float]:
    """The mean of E Σ f P over samples and blocks, and the busiest expert's load."""
    probabilities = torch.stack(router_logits).unflatten(1, (-1, SEQUENCE)).softmax(-1)
    experts = probabilities.shape[-1]
    chosen = torch.nn.functional.one_hot(probabilities.topk(per_token).indices, experts)
    shares = chosen.float().mean((2, 3))
    balance = experts * (shares * probabilities.mean(2)).sum(-1).mean()
    return balance, experts * shares.mean(1).max().item()


def curve_of(recipe: Recipe, torch_muon: bool = False) -> list[dict[str, float]]:
    model = transformers.AutoModelForCausalLM.from_pretrained(
        FOLDER / "models" / recipe.model, experts_implementation="eager"
    )
    optimizers = optimizers_of(model, recipe, torch_muon)
    router_logits: list[Any] = []
    for name, module in model.named_modules():
        if name.endswith("mlp.gate"):
            module.register_forward_hook(lambda _, __, out: router_logits.append(out[0]))
    tokens = torch.tensor(numpy.fromfile(FOLDER / "tokens.bin", "<u2").astype(int))
    batches = tokens.unfold(0, SEQUENCE + 1, SEQUENCE).split(recipe.batch)

    steps = []
    for step in range(1, STEPS + 1):
        batch = batches[(step - 1) % len(batches)]
        router_logits.clear()
        logits = model(batch[:, :-1]).logits.flatten(0, 1)
        terms = {"loss": torch.nn.functional.cross_entropy(logits, batch[:, 1:].flatten())}
        metrics = {"lr": recipe.rate(step)}
        if recipe.z_loss:
            terms["z_loss"] = recipe.z_loss * logits.logsumexp(-1).square().mean()
        if recipe.balance_loss:
            per_token = model.config.num_experts_per_tok
            balance, metrics["expert_load"] = balance_of(router_logits, per_token)
            terms["balance_loss"] = recipe.balance_loss * balance
        model.zero_grad()
        torch.stack(list(terms.values())).sum().backward()
        metrics["grad_norm"] = torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0).item()
        for optimizer in optimizers:
            for group in optimizer.param_groups:
                group["lr"] = metrics["lr"]
            optimizer.step()
        steps.append(metrics | {name: term.item() for name, term in terms.items()})
    return steps


def main() -> None:
    quiet_transformers()
    torch.set_num_threads(1)
    curves = {
        name: {"model": recipe.model, "arguments": recipe.arguments(), "steps": curve_of(recipe)}
        for name, recipe in RECIPES.items()
    }
    (FOLDER / "recipes.json").write_text(json.dumps(curves) + "\n")
    pairs = zip(curve_of(RECIPES["muon"]), curve_of(RECIPES["muon"], torch_muon=True), strict=True)
    distance = max(abs(ours["loss"] - theirs["loss"]) for ours, theirs in pairs)
    print(f"torch.optim.Muon's loss is up to {distance:.1e} away in {STEPS} steps.")


if __name__ == "__main__":
    main()
