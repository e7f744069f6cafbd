# GPT-Neo 1.3B on 8 GPUs, with the sizes of Slapo's published run at sequence 1024.
#
#   build/plait launch -n 8 train configs/gpt-neo-1.3b-seq1024.yaml data.train=corpus.jsonl
model:
  type: gpt_neo
  layers: 24
  hidden: 2048
  heads: 16
  vocab: 50528
  dropout: 0.1
data:
  tokenizer: EleutherAI/gpt-neo-1.3B
  seq_len: 1024
parallel:
  data: {size: auto}
  pipeline: {size: 2}
  tensor: {size: 2}
train:
  steps: 170
  global_batch: 128
  micro_batch: 4
