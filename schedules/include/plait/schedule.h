#pragma once

// A schedule says how a one-device model is split among ranks. It can make a model slow, or be
// refused with the path of the module at fault, but its layout cannot change the result.

#include <cstdint>
#include <functional>
#include <memory>
#include <string>
#include <string_view>
#include <utility>

#include "plait/model.h"

namespace plait {

// Along what a module is divided: among the tensor ranks, but for the last two.
enum class Split {
  output,      // A Linear's output features. The result is split the same way.
  input,       // A Linear's input features. The result is a partial sum.
  heads,       // A QkvProjection's heads. Key-value heads are copied where ranks share one.
  vocabulary,  // An Embedding's ids, or the outputs of the Linear that gives the logits.
  hidden,      // The hidden features of each of the Experts. The result is a partial sum.
  experts,     // Whole Experts, among the expert ranks.
  context,     // An Attention's heads, among the context ranks. Without a rule, the grain is 1.
};

// How the tensor ranks hold a module's result.
enum class Sync {
  replicated,  // Each has all of it.
  sequence,    // Each has its own run of the tokens.
};

// Which dropout masks the tensor ranks draw for a value that is split among them.
enum class DropoutSeeds {
  global,    // Each its own part of the one-device mask.
  per_rank,  // Each from its own seed: the same result statistically.
  shared,    // All the same mask. This is wrong, and is there to be caught by `plait parity`.
};

// What the config asks of a schedule.
struct ScheduleOptions {
  AttentionOptions attention;
  std::int64_t grain = 64;
  Sync between_blocks = Sync::replicated;
  DropoutSeeds dropout_seeds = DropoutSeeds::global;
  double recompute = 0;
  int stages = 1;  // Pipeline ranks times chunks.
};

// Makes the module that takes the place of `original`, or returns an empty one if it cannot.
using Replacement = std::function<Module(const Module& original)>;

// Replaces an Attention by one that is computed as `options` say.
Replacement attention_kernel(const AttentionOptions& options);
// The same, with `options.flash` on.
Replacement flash_attention(AttentionOptions options = {});

struct Rule;
struct ScheduleRules;

// The modules that a pattern matches. A cheap handle, which each primitive returns, so calls chain.
class Selection {
 public:
  // Swaps the modules for others. Paths stay, and with them the weights and the dropout masks.
  // Parameters that only the new modules have start fresh.
  Selection replace(Replacement replacement) const;
  // Divides the modules' parameters in multiples of `grain` features. Without a grain,
  // Split::input follows how its input is divided, and the others use 64. The grain of
  // Split::context counts heads, and Split::heads and Split::experts have none.
  Selection shard(Split split, std::int64_t grain = 0) const;
  // Sums or gathers the modules' results.
  Selection sync(Sync to = Sync::replicated) const;
  Selection fork_rng(DropoutSeeds seeds) const;
  // Rebuilds the activations of `fraction` of the modules, rounded up and evenly spaced, in the
  // backward pass instead of keeping them.
  Selection checkpoint(double fraction = 1) const;
  // Ends a pipeline stage after each of the modules, and after a sum that takes its result at once.
  Selection cut() const;
  // Cuts after some of the modules, so that `stages` stages have about equal FLOPs.
  Selection cut_balanced(int stages) const;
  // Leaves the modules' parameters as they are, wherever else a tied one is used.
  Selection freeze() const;
  // Makes each of the modules one unit, whose weights ZeRO gathers, and whose gradients are
  // reduced, together. By default a unit is a block: a path up to its first number.
  Selection zero_unit() const;

 private:
  friend class Schedule;
  Selection(std::shared_ptr<ScheduleRules> rules, std::string pattern, std::string origin,
            bool optional = false)
      : rules_(std::move(rules)),
        pattern_(std::move(pattern)),
        origin_(std::move(origin)),
        optional_(optional) {}
  Selection add(Rule rule) const;

  std::shared_ptr<ScheduleRules> rules_;
  std::string pattern_;
  std::string origin_;
  bool optional_;
};

class Schedule {
 public:
  Schedule();

  // In a pattern, `*` stands for any run of characters but the dot, `**` for any run at all, and
  // `{a,b}` for either. It is an error if no module's path matches.
  Selection operator[](std::string_view pattern) { return select(pattern, ""); }
  // The same for a schedule that several models share. It may match nothing, `replace` and `shard`
  // pass over the modules that they do not fit, and what `shard` splits is gathered where it is
  // needed whole.
  Selection if_any(std::string_view pattern);
  // As operator[], where errors start with `origin`, such as "run.yaml:12".
  Selection select(std::string_view pattern, std::string_view origin);

  const ScheduleRules& rules() const { return *rules_; }

 private:
  std::shared_ptr<ScheduleRules> rules_;
};

using ScheduleFunction = std::function<void(Schedule&, const ScheduleOptions&)>;

// The schedule of every built-in family, and of any other Decoder, whatever modules its blocks
// have.
void schedule_decoder(Schedule& s, const ScheduleOptions& options);

}  // namespace plait
