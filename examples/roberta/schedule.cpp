#include "roberta.h"

namespace roberta {

void schedule(plait::Schedule& s, const plait::ScheduleOptions& options) {
  using plait::Split;
  s["**.core"].replace(attention_kernel(options.attention)).fork_rng(options.dropout_seeds);

  // The ranks meet once for the attention and once for the MLP, before each one's norm.
  s["**.qkv"].shard(Split::heads);
  s["**.out"].shard(Split::input).sync(options.between_blocks);
  s["**.up"].shard(Split::output, options.grain);
  s["**.down"].shard(Split::input).sync(options.between_blocks);

  s["{embeddings.tokens,head}"].shard(Split::vocabulary, options.grain);
  s["embeddings.tokens"].sync(options.between_blocks);

  s["blocks.*"].checkpoint(options.recompute);
  s["blocks.*.{attention,mlp}"].cut_balanced(options.stages);
}

}  // namespace roberta
