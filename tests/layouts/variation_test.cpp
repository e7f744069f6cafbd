// Blocks with modules of one's own, under the built-in schedule.

#include <set>

#include <gmock/gmock.h>

#include "tests/layouts/harness/trial.h"
#include "tests/layouts/own_blocks.h"
#include "tests/support/errors.h"
#include "tests/support/mpi/world.h"

namespace plait::testing {
namespace {

constexpr int hidden = 36;

// Six heads in groups of three, so that tensor and context ranks both cut through a group.
const std::vector<Layout> layouts = {
    {},
    {.tensor = 4},
    {.context = 4},
    {.data = 2, .pipeline = 2, .tensor = 2, .zero = 3},
    {.pipeline = 2, .tensor = 2, .order = PipelineOrder::zero_bubble, .context = 2},
    {.tensor = 3, .zero = 1, .context = 2},
    {.pipeline = 4, .context = 2}};

// Flash and textbook attention, sequence parallelism and recomputation change from one to the next.
void expect_right_on_every_layout(const Trial& trial) {
  int turn = 0;
  for (const Layout& layout : layouts) {
    ++turn;
    if (trial.workload.summation.is_exact && layout.context > 2) continue;
    Trial laid_out = on_layout(trial, layout, 1);
    laid_out.workload.options = {
        .attention = {.flash = turn % 3 != 0, .recompute = turn != 4},
        .grain = 8,
        .between_blocks = turn % 2 == 0 ? Sync::sequence : Sync::replicated,
        .recompute = turn < 5 ? 0 : 0.5};
    EXPECT_EQ(differences_from_one_rank(laid_out, world().group()), "")
        << describe(laid_out.workload);
  }
}

// In the exact mode, a sample has two leaves.
Trial small_trial(bool exact) {
  ModelRequest request = small_model("mistral", 0.1);
  request["window"] = 7;
  Trial trial = make_trial(request, /*global_batch=*/2, exact ? 260 : 11);
  trial.workload.summation.is_exact = exact;
  return trial;
}

Trial with_parts(Trial trial, const Module& attention, const Module& mlp) {
  for (DecoderBlock& block : trial.workload.model.target<Decoder>()->blocks) {
    block.attention.replacement = attention;
    block.mlp.replacement = mlp;
  }
  return trial;
}

// The built-in schedule knows none of these names.
Value attention_of_other_names(const Scope& scope, Value x) {
  const Value k = scope.call("k", Linear{2 * 4}, x);
  const Value y =
      attention(scope, "mix", scaled_attention({6, 2, 4}), scope.call("q", Linear{6 * 4}, x), k, k);
  return scope.call("o", Linear{hidden}, y);
}

// The schedule splits `qkv`, and nothing that follows it.
Value attention_without_out(const Scope& scope, Value x) {
  const Heads heads = {6, 2, 4};
  const Module core = [heads](const Scope& scope, Value qkv) {
    return scope.call("inner", scaled_attention(heads), qkv);
  };
  return scope.call("o", Linear{hidden},
                    scope.call("core", core, scope.call("qkv", QkvProjection{heads}, x)));
}

// The names are the usual ones, and the modules are not.
Value attention_that_is_none(const Scope& scope, Value x) {
  x = scope.call("core", Norm{}, scope.call("qkv", Linear{hidden}, x));
  return scope.call("out", Dropout{0.1F}, x);
}

Value mlp_with_a_norm(const Scope& scope, Value x) {
  x = activate(scope.call("up", Linear{50}, x), Activation::silu);
  return scope.call("down", Linear{hidden}, scope.call("norm", Norm{}, x));
}

Value mlp_of_other_names(const Scope& scope, Value x) {
  return activate(scope.call("dense", Linear{hidden}, x), Activation::tanh);
}

class Variation : public ::testing::TestWithParam<bool> {};

TEST_P(Variation, AnyAttentionOrMlpKeepsTheBuiltInSchedule) {
  const Trial trial = small_trial(GetParam());
  expect_right_on_every_layout(with_parts(trial, attention_of_other_names, mlp_with_a_norm));
  expect_right_on_every_layout(with_parts(trial, attention_without_out, mlp_of_other_names));
  expect_right_on_every_layout(with_parts(trial, attention_that_is_none, {}));
}

TEST_P(Variation, LaterBlocksReuseKeysAndValuesWithSinksACapAndTwoHeadSizes) {
  Trial trial = small_trial(GetParam());
  trial.workload.model = with_shared_keys(trial.workload.model);
  trial.workload.has_documents = true;
  trial.document_length = GetParam() ? 60 : 5;
  trial.steps = 2;
  expect_right_on_every_layout(trial);
}

INSTANTIATE_TEST_SUITE_P(, Variation, ::testing::Bool(),
                         [](const auto& info) { return info.param ? "Exact" : "Usual"; });

TEST(OwnAttention, GetsTheConfigsKernelUnderAnyName) {
  Workload workload = with_parts(small_trial(false), attention_of_other_names, {}).workload;
  for (const bool flash : {false, true}) {
    workload.options.attention.flash = flash;
    const Graph graph = training_graph(workload);
    ASSERT_EQ(attention_nodes(graph).size(), 3);
    for (const Node* node : attention_nodes(graph)) {
      EXPECT_EQ(node->op->attention()->options.flash, flash);
    }
  }
}

TEST(OwnAttention, OnSeparateValuesIsSplitByHeadsAndCopiesNoQueryOrKey) {
  Trial trial = on_layout(small_trial(false), {.tensor = 2}, 2);
  trial.workload.model = with_shared_keys(trial.workload.model);
  const Program program = compile_training(trial.workload, 0);
  std::set<int> heads;
  std::set<Index> copied;
  for (const Instruction& instruction : program[Routine::evaluate]) {
    const Kernel* kernel = std::get_if<Kernel>(&instruction);
    if (const auto* k = std::get_if<kernel::FlashAttention>(kernel)) heads.insert(k->layout.heads);
    if (const auto* k = std::get_if<kernel::Copy>(kernel)) copied.insert(k->x.columns);
  }
  EXPECT_THAT(heads, ::testing::ElementsAre(3));
  EXPECT_THAT(copied, ::testing::ElementsAre(3));  // The rank's sinks.
}

TEST(OwnAttention, AMistypedPatternBesideTheBuiltInScheduleIsStillRefused) {
  Workload workload = with_parts(small_trial(false), attention_of_other_names, {}).workload;
  workload.schedule = [](Schedule& s, const ScheduleOptions& options) {
    schedule_decoder(s, options);
    s["blocks.*.attention.qq"].shard(Split::output);
  };
  EXPECT_THAT([&] { training_graph(workload); }, refuses("'blocks.*.attention.qq'"));
}

}  // namespace
}  // namespace plait::testing
