"""TRL's DPOTrainer on a CPU in fp32, set up to do what Plait does."""

import os
import time
from pathlib import Path
from typing import Any

import datasets
import transformers
import trl

BETA = 0.1


class TimedTrainer(trl.DPOTrainer):
    """TRL precomputes the reference while the trainer is built, among much that is start-up."""

    reference_seconds = 0.0

    def _precompute_ref_logps(self, *arguments: Any) -> Any:
        start = time.perf_counter()
        dataset = super()._precompute_ref_logps(*arguments)
        self.reference_seconds += time.perf_counter() - start
        return dataset


def plait_settings(lr: float, eps: float = 1e-8) -> list[str]:
    """The optimizer that `make_trainer` gives TRL."""
    optimizer = f"optimizer={{lr: {lr:.9f}, eps: {eps:.12f}, decay: constant, weight_decay: 0}}"
    return [optimizer, f"dpo.beta={BETA}", "train.device=cpu", "train.precision=fp32"]


def make_trainer(
    model: Any, pairs: list[Any], scratch: Path, lora: Any = None, **options: Any
) -> TimedTrainer:
    """`options` are DPOConfig's. It neither pads further than it must, nor cuts, nor recomputes."""
    datasets.disable_progress_bars()
    os.environ["TQDM_DISABLE"] = "1"
    config = trl.DPOConfig(
        str(scratch),
        beta=BETA,
        use_cpu=True,
        bf16=False,
        activation_checkpointing=False,
        pad_to_multiple_of=None,
        max_length=None,
        optim="adamw_torch_fused",
        adam_beta2=0.95,
        lr_scheduler_type="constant",
        train_sampling_strategy="sequential",
        dataloader_pin_memory=False,
        logging_steps=1,
        save_strategy="no",
        report_to="none",
        disable_tqdm=True,
        **options,
    )
    trainer = TimedTrainer(
        model,
        args=config,
        train_dataset=datasets.Dataset.from_list(pairs),
        processing_class=transformers.AutoTokenizer.from_pretrained(model.name_or_path),
        peft_config=lora,
    )
    trainer.remove_callback(transformers.PrinterCallback)
    return trainer


def logged_steps(trainer: TimedTrainer) -> list[dict[str, float]]:
    return [entry for entry in trainer.state.log_history if "loss" in entry]
