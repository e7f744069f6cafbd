"""Gives real GPT-2 ChatML's tokens, tunes it with LoRA, and checks that it learns to stop.

Usage: scripts/peers-python benchmarks/transformers_peer/added_tokens.py [--steps N]

It downloads openai-community/gpt2. Plait and PEFT must give the same reply, which ends by itself.
"""

import argparse
import json
import sys
import tempfile
from pathlib import Path

import peft
import torch
import transformers
from common import Score, plait, plait_json, quiet_transformers

BASE = "openai-community/gpt2"
CHATML = (
    "{% for m in messages %}<|im_start|>{{ m.role }}\n{{ m.content }}<|im_end|>\n{% endfor %}"
    "{% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}"
)
THINGS = ["cat", "dog", "boat", "tree", "book", "lamp", "coin", "shoe", "drum", "kite", "bell"]
MOST_TOKENS = 24


def write_inputs(work: Path) -> None:
    tokenizer = transformers.AutoTokenizer.from_pretrained(BASE)
    tokenizer.add_tokens(["<|im_start|>", "<|im_end|>"], special_tokens=True)
    tokenizer.chat_template = CHATML
    tokenizer.save_pretrained(work / "tokenizer")
    with (work / "chats.jsonl").open("w") as file:
        for thing in THINGS:
            turns = [("user", f"I have a {thing}."), ("assistant", f"What a fine {thing}!")]
            messages = [{"role": role, "content": text} for role, text in turns]
            print(json.dumps({"messages": messages}), file=file)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=20)
    steps = parser.parse_args().steps
    quiet_transformers()
    score = Score()
    with tempfile.TemporaryDirectory() as name:
        work = Path(name)
        write_inputs(work)
        data = [f"data.tokenizer={work}/tokenizer", f"data.train={work}/chats.jsonl"]
        length = ["data.seq_len=24", "train.global_batch=2", f"train.steps={steps}"]
        recipe = ["lora.rank=8", "optimizer.lr=2e-3", "model.dropout=0"]
        plait("train", f"model.pretrained={BASE}", *data, *length, *recipe, f"output={work}/run")
        plait("export", work / "run", work / "adapter", "--adapter")

        question = "I have a hat."
        flags = ["--chat", "--prompt", question, "--temperature=0"]
        reply = plait_json(
            "generate", f"model.pretrained={work}/run", *flags, f"--max-new-tokens={MOST_TOKENS}"
        )
        ours = reply["ids"][0]

        tokenizer = transformers.AutoTokenizer.from_pretrained(work / "adapter")
        model = peft.AutoPeftModelForCausalLM.from_pretrained(work / "adapter", dtype=torch.float32)
        inputs = tokenizer.apply_chat_template(
            [{"role": "user", "content": question}], add_generation_prompt=True, return_tensors="pt"
        )
        config = transformers.GenerationConfig.from_pretrained(work / "adapter")
        config.max_new_tokens = MOST_TOKENS
        ids = model.eval().generate(**inputs, generation_config=config)
        theirs = ids[0, inputs["input_ids"].shape[1] :].tolist()

        end = tokenizer.convert_tokens_to_ids("<|im_end|>")
        for who, ids in [("Plait", ours), ("PEFT", theirs)]:
            stops = ids[-1] == end and len(ids) < MOST_TOKENS
            score.holds(f"{who} stops by itself", stops, repr(tokenizer.decode(ids)))
        score.equal("The two replies", ours, theirs)
    sys.exit(score.exit_status())


if __name__ == "__main__":
    main()
