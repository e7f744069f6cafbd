#!/bin/bash
# Small models must give the CPU's curve and text through the mocked plug-in, graphs and NCCL included.
# Usage: mock_training_test.sh PLAIT COMMAND..., where COMMAND starts a program with the mock.
set -euo pipefail
source "$(dirname "$0")/../../scripts/lib/common.sh"

plait=$1
with_mock=("${@:2}")
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
cd "$work"
cat >tiny.yaml <<'END'
model: {layers: 2, hidden: 32, heads: 4, dropout: 0.1}
data: {seq_len: 8}
train: {steps: 4, global_batch: 2, precision: fp32, threads: 1}
optimizer: {lr: 3.0e-3}
END

set -x
"$plait" train tiny.yaml train.device=cpu output=gpt2
# With a stream for each axis, and with one for all, as before NCCL 2.26.
for implicit_order in 1 0; do
  on_ranks 4 "${with_mock[@]}" env NCCL_LAUNCH_ORDER_IMPLICIT=$implicit_order "$plait" parity tiny.yaml \
    train.device=cuda --against gpt2 parallel.pipeline.size=2 parallel.data.zero=3
done

llama=(tiny.yaml model.type=llama model.kv_heads=2)
"$plait" train "${llama[@]}" train.device=cpu output=llama
on_ranks 3 "${with_mock[@]}" "$plait" parity "${llama[@]}" train.device=cuda --against llama \
  train.precision=bf16 'parallel.tensor={size: 3, sequence_parallel: true}'

on_ranks 3 "${with_mock[@]}" "$plait" parity "${llama[@]}" train.device=cuda --against llama \
  parallel.context.size=3 parallel.data.zero=3

sparse=("${llama[@]}" model.type=qwen2_moe model.experts=5 model.mlp_hidden=16 optimizer.type=muon
  train.z_loss=0.01)
"$plait" train "${sparse[@]}" train.device=cpu output=sparse
on_ranks 2 "${with_mock[@]}" "$plait" parity "${sparse[@]}" train.device=cuda --against sparse \
  parallel.expert.size=2 parallel.data.zero=3
on_ranks 4 "${with_mock[@]}" "$plait" parity "${sparse[@]}" train.device=cuda --against single \
  train.exact=true train.steps=2 train.precision=bf16 parallel.expert.size=2 parallel.tensor.size=2

on_ranks 4 "${with_mock[@]}" "$plait" parity "${sparse[@]}" train.device=cuda --against single \
  train.exact=true train.steps=2 train.precision=bf16 train.global_batch=4 train.micro_batch=1 \
  'parallel.expert={size: 2, dispatch: all_to_all}' parallel.tensor.size=2 parallel.overlap=true

# Each line is a record, so the counted tokens vary, and the ranks must capture the same graphs.
tuned=(tiny.yaml lora.rank=2 'data={packing: records, end_of_text: 10, seq_len: 32}' train.steps=6)
printf 'a\nbcdefghijklmnopqrstuvwxyz\n0123456789\nabcdefghijklmnopqrs\nABCDEFGHIJKLMNOPQRSTUVWX\nxy\n' >lines.txt
"$plait" train "${tuned[@]}" data.train=lines.txt train.device=cpu output=tuned
on_ranks 4 "${with_mock[@]}" "$plait" parity "${tuned[@]}" data.train=lines.txt train.device=cuda \
  --against tuned parallel.tensor.size=2

# DPO and a teacher. Tasks and samples read the weights between the steps' captured graphs.
for prompt in a 'tea or' 'x y z' cups; do
  printf '{"prompt": "%s", "chosen": " yes", "rejected": " %s"}\n' "$prompt" "$prompt"
done >pairs.jsonl
printf '{"context": "t", "choices": ["he", "qq", " "], "answer": %s}\n' 0 0 2 >questions.jsonl
aligned=(tiny.yaml model.dropout=0 data.train=pairs.jsonl 'data={end_of_text: 10, seq_len: 24}'
  data.tasks=questions.jsonl train.sample_prompts=tea train.eval_every=1 model.max_positions=24)
"$plait" train "${aligned[@]}" train.device=cpu output=aligned
on_ranks 2 "${with_mock[@]}" "$plait" train "${aligned[@]}" train.device=cuda \
  parallel.tensor.size=2 output=aligned-on-gpu
"$plait" parity "${aligned[@]}" train.device=cpu --against aligned-on-gpu
cmp <(grep -o '"tasks".*' aligned/metrics.jsonl) <(grep -o '"tasks".*' aligned-on-gpu/metrics.jsonl)
cmp aligned/samples.jsonl aligned-on-gpu/samples.jsonl
student=(tiny.yaml distill.teacher=llama distill.share=0.5 train.steps=3)
"$plait" train "${student[@]}" train.device=cpu output=student
on_ranks 2 "${with_mock[@]}" "$plait" parity "${student[@]}" train.device=cuda --against student \
  parallel.tensor.size=2
on_ranks 2 "${with_mock[@]}" "$plait" parity "${student[@]}" train.device=cuda --against single \
  train.exact=true train.steps=1 train.precision=bf16 parallel.tensor.size=2

# No bit may differ from one rank's. The three ranks share two key-value heads.
for precision in fp32 bf16; do
  on_ranks 3 "${with_mock[@]}" "$plait" parity "${llama[@]}" train.device=cuda --against single \
    train.exact=true train.steps=2 train.precision=$precision train.micro_batch=1 \
    'parallel.tensor={size: 3, sequence_parallel: true}'
done
on_ranks 4 "${with_mock[@]}" "$plait" parity tiny.yaml train.device=cuda --against single \
  train.exact=true train.steps=2 train.precision=bf16 parallel.tensor.size=2 parallel.data.zero=2

# On an H100, whose kernels are checked before the step is captured. Then with faulty ones.
wide=("${sparse[@]}" optimizer.type=adamw model.layers=1 train.steps=3)
"$plait" train "${wide[@]}" train.device=cpu output=wide
on_hopper=("${with_mock[@]}" PLAIT_MOCK_HOPPER=1)
against_cpu=("$plait" parity "${wide[@]}" train.device=cuda train.precision=bf16 --against wide)
"${on_hopper[@]}" "${against_cpu[@]}" 2>notes
if grep Fall-back notes; then exit 1; fi
"${on_hopper[@]}" PLAIT_MOCK_FAULTY=1 "${against_cpu[@]}" 2>notes
grep 'Fall-back: The Hopper kernel for attention' notes

# Offloading changes no bit: of fresh weights, of captured steps, or through a checkpoint.
exact=("$plait" train "${llama[@]}" train.device=cuda train.precision=bf16 train.exact=true model.layers=1
  optimizer.decay_steps=4 parallel.data.zero=1)
"${with_mock[@]}" "${exact[@]}" output=resident
on_ranks 2 "${with_mock[@]}" "${exact[@]}" optimizer.offload=true train.steps=3 output=offloaded
"${with_mock[@]}" "${exact[@]}" optimizer.offload=true output=offloaded
last_hash() { tail -n 1 "$1/metrics.jsonl" | grep -o '"state_hash"[^,}]*'; }
cmp <(last_hash resident) <(last_hash offloaded)
last_hash offloaded

quantized=("${sparse[@]}" model.layers=1 'lora={rank: 2, quantize: nf4}' train.steps=3)
"$plait" train "${quantized[@]}" train.device=cpu output=quantized
on_ranks 2 "${with_mock[@]}" "$plait" parity "${quantized[@]}" train.device=cuda --against quantized \
  parallel.data.zero=3

fp8=("${llama[@]}" 'model={layers: 1, hidden: 128, heads: 2, mlp_hidden: 128}' train.precision=fp8
  train.steps=3 train.micro_batch=1)
"$plait" train "${fp8[@]}" train.device=cpu output=fp8
"${on_hopper[@]}" "$plait" parity "${fp8[@]}" train.device=cuda --against fp8 2>notes
if grep Fall-back notes; then exit 1; fi
if "${with_mock[@]}" "$plait" train "${fp8[@]}" train.device=cuda output=refused 2>notes; then exit 1; fi
grep 'train.precision is fp8' notes

"$plait" train tiny.yaml model.type=deepseek_v3 model.expert_hidden=8 lora.rank=2 train.device=cpu \
  output=latent
generate=("$plait" generate train.precision=fp32 --prompt abc
  --max-new-tokens 5 --temperature 0.2 --ignore-eos)
for model in llama quantized latent; do
  "${generate[@]}" model.pretrained=$model train.device=cpu >expected
  "${with_mock[@]}" "${generate[@]}" model.pretrained=$model train.device=cuda >actual
  cmp expected actual
done
