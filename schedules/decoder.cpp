#include "plait/schedule.h"

namespace plait {

void schedule_decoder(Schedule& s, const ScheduleOptions& options) {
  // A block may have any modules. Those without these names stay whole on every tensor rank.
  s.if_any("blocks.**").replace(attention_kernel(options.attention));

  s.if_any("blocks.*.attention.{qkv,queries,keys_values,linear.qkv,linear.gate}")
      .shard(Split::heads);
  s.if_any("blocks.*.attention.core").fork_rng(options.dropout_seeds);
  s.if_any("blocks.*.attention.{out,linear.out}").shard(Split::input).sync(options.between_blocks);
  s.if_any("blocks.*.mlp.{up,shared.up}").shard(Split::output, options.grain);
  s.if_any("blocks.*.mlp.{down,shared.down}")
      .shard(Split::input, options.grain)
      .sync(options.between_blocks);
  s.if_any("blocks.*.mlp.experts")
      .shard(Split::experts)
      .shard(Split::hidden, options.grain)
      .sync(options.between_blocks);

  s.if_any("{tokens,block_inputs.tokens,head}").shard(Split::vocabulary, options.grain);
  s["tokens"].sync(options.between_blocks);

  s["blocks.*"].checkpoint(options.recompute);
  s.if_any("blocks.*.{attention,mlp}").cut_balanced(options.stages);
}

}  // namespace plait
