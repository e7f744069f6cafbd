"""Tunes a chat model with LoRA, and has Transformers and PEFT confirm the result.

Usage: scripts/peers-python benchmarks/transformers_peer/chat.py [CONFIG] [KEY=VALUE...]

The default is examples/fine-tune. The data must be one file of `messages`, in JSON Lines, with a
validation fraction.
"""

import json
import os
import sys
import tempfile
from pathlib import Path
from typing import Any

import peft
import torch
import transformers
import yaml
from common import Score, load, plait, plait_json, quiet_transformers

ROOT = Path(__file__).parents[2]
QUESTION = "Why should I preheat the oven?"
MOST_NEW_TOKENS = 1000


def ids_of(tokenizer: Any, messages: list[Any], prompt: bool = False) -> list[int]:
    return list(tokenizer.apply_chat_template(messages, add_generation_prompt=prompt).input_ids)


def validation_loss(model: Any, tokenizer: Any, conversations: list[Any]) -> float:
    """Each conversation alone. This finds the turns only if the template keeps earlier ones."""
    losses = []
    for messages in conversations:
        ids = ids_of(tokenizer, messages)
        with torch.no_grad():
            # In fp32, PyTorch's softmax loses the smallest terms of a large vocabulary.
            logits = model(torch.tensor([ids[:-1]])).logits[0].double()
        each = torch.nn.functional.cross_entropy(logits, torch.tensor(ids[1:]), reduction="none")
        for turn, message in enumerate(messages):
            if message["role"] == "assistant":
                start = len(ids_of(tokenizer, messages[:turn], prompt=True))
                losses.append(each[start - 1 : ids.index(tokenizer.eos_token_id, start)])
    return float(torch.cat(losses).mean())


def check(settings: list[str], scratch: Path, score: Score) -> None:
    run, merged, adapter = scratch / "run", scratch / "merged", scratch / "adapter"
    print(plait("train", *settings, f"output={run}"))
    plait("export", run / "best", merged)
    plait("export", run / "best", adapter, "--adapter")
    config = yaml.safe_load((run / "config.yaml").read_text())
    lines = Path(config["data"]["train"]).read_text().splitlines()
    held_out = json.loads(plait("preview", *settings, "--json"))["validation"]["records"]
    conversations = [json.loads(line)["messages"] for line in lines[-held_out:]]
    steps = [json.loads(line) for line in (run / "metrics.jsonl").read_text().splitlines()]
    best = min(step["val_loss"] for step in steps if "val_loss" in step)

    tokenizer = transformers.AutoTokenizer.from_pretrained(merged)
    base, tuned = load(config["model"]["pretrained"]), load(merged)
    before = validation_loss(base, tokenizer, conversations)
    ours = plait_json("eval", *settings)["loss"]
    score.within(f"loss before, {ours:.6f} and {before:.6f}", abs(ours - before), 2e-5)
    after = validation_loss(tuned, tokenizer, conversations)
    score.within(f"loss after, {best:.6f} and {after:.6f}", abs(best - after), 2e-5)
    score.holds("the loss fell", after < before, f"{before:.4f} to {after:.4f}")

    prompt = torch.tensor([ids_of(tokenizer, [{"role": "user", "content": QUESTION}], prompt=True)])
    with torch.no_grad():
        theirs = peft.PeftModel.from_pretrained(base, adapter)(prompt).logits
        difference = (theirs - tuned(prompt).logits).abs().max() / theirs.abs().max()
    score.within("PEFT's logits and the merged ones, relative", float(difference), 1e-5)

    flags = ["--chat", "--prompt", QUESTION, "--temperature", 0]
    flags += ["--max-new-tokens", MOST_NEW_TOKENS]
    reply = plait_json("generate", f"model.pretrained={run / 'best'}", *flags)
    expected = tuned.generate(prompt, do_sample=False, max_new_tokens=MOST_NEW_TOKENS)
    score.equal("greedy reply", reply["ids"][0], expected[0, prompt.shape[1] :].tolist())
    length = len(reply["ids"][0])
    score.holds("it stops by itself", length < MOST_NEW_TOKENS, f"after {length} tokens")
    print(f"\n> {QUESTION}\n{reply['text'][0]}\n")


def main() -> int:
    if len(sys.argv) == 1:
        os.chdir(ROOT)
    quiet_transformers()
    score = Score()
    with tempfile.TemporaryDirectory() as scratch:
        check(sys.argv[1:] or ["examples/fine-tune/fine-tune.yaml"], Path(scratch), score)
    return int(score.exit_status())


if __name__ == "__main__":
    sys.exit(main())
