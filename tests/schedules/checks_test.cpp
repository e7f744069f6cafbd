// Mistakes in a model or a schedule that would otherwise train without a word.

#include "schedules/checks.h"

#include <gmock/gmock.h>

#include "tests/layouts/harness/trial.h"
#include "tests/support/errors.h"
#include "tests/support/reports.h"

namespace plait::testing {
namespace {

Workload model_with(Index ids, Index positions, Index logits) {
  return {.model =
              [=](const Scope& scope, Value tokens) {
                const Value x = scope.call("tokens", Embedding{ids, 4}, tokens);
                const Embedding table = {.count = positions, .features = 4, .offset = 2};
                return scope.call("head", Linear{logits},
                                  x + scope.call("positions", table, scope.positions()));
              },
          .schedule = [](Schedule&, const ScheduleOptions&) {},
          .vocabulary = 10,
          .sequence = 6};
}

TEST(Checks, TablesAndTheHeadNeedRoomForEveryId) {
  EXPECT_EQ(scheduled_model(model_with(10, 8, 10)).max_sequence, 6);
  EXPECT_NO_THROW(training_graph(model_with(10, 8, 10)));
  EXPECT_THAT([] { training_graph(model_with(9, 8, 10)); }, refuses("tokens", "9 ids", "has 10"));
  EXPECT_THAT([] { training_graph(model_with(10, 7, 10)); }, refuses("positions", "5 positions"));
  EXPECT_THAT([] { training_graph(model_with(10, 8, 9)); }, refuses("9 logits", "10 ids"));
}

TEST(Checks, GatesGoFromARouterToExpertsAndNowhereElse) {
  using Use = std::function<Value(const Scope&, Value x, Value gates)>;
  const auto tracing = [](int per_token, const Use& use) {
    return [=] {
      parameters_of([&](const Scope& scope, Value ids) {
        const Value x = scope.call("tokens", Embedding{10, 4}, ids);
        return use(scope, x, scope.call("router", Router{4, per_token}, x));
      });
    };
  };
  const Use add = [](const Scope&, Value x, Value gates) { return x + gates; };
  const Use swap = [](const Scope& scope, Value x, Value gates) {
    return scope.call_multi("experts", Experts{8}, {gates, x})[0];
  };
  EXPECT_THAT(tracing(2, add), refuses("Router", "Experts"));
  EXPECT_THAT(tracing(2, swap), refuses("experts", "Router", "gates"));
  EXPECT_THAT(tracing(5, add), refuses("router", "5 of 4 experts"));
}

TEST(Checks, OnlyWhatHasAttentionOrExpertsIsSplitByThem) {
  for (const auto& [split, lacking] :
       {std::pair{Split::context, "no attention"}, {Split::experts, "no experts"}}) {
    Workload workload = model_with(10, 8, 10);
    workload.schedule = [split = split](Schedule& s, const ScheduleOptions&) {
      s["head"].shard(split);
    };
    EXPECT_THAT([&] { training_graph(workload); }, refuses("head", lacking));
    workload.schedule = [split = split](Schedule& s, const ScheduleOptions&) {
      s.if_any("head").shard(split);
    };
    EXPECT_NO_THROW(training_graph(workload));
  }
}

TEST(Checks, AModelWithoutATableOfPositionsTakesAnyLength) {
  ModelRequest request = small_model("llama", 0);
  EXPECT_EQ(scheduled_model(make_trial(request).workload).max_sequence, 0);
  request.type = "gpt2";
  request["max_positions"] = 40;
  EXPECT_EQ(scheduled_model(make_trial(request).workload).max_sequence, 40);
}

TEST(Checks, TheBuiltInScheduleHeedsEveryOptionAndReplacesNothing) {
  Workload workload = on_layout(make_trial(small_model("gptj", 0.1)), {.tensor = 2}, 2).workload;
  for (const bool on : {false, true}) {
    workload.options = {.attention = {on, on, on, on},
                        .between_blocks = on ? Sync::sequence : Sync::replicated,
                        .recompute = on ? 0.5 : 0};
    EXPECT_EQ(reports_of(warn_of_ignored_options, training_graph(workload), workload), "");
    EXPECT_EQ(scheduled_model(workload).replaced_module, "");
  }
}

TEST(Selection, MayBeKeptBeyondTheExpressionAndTheScheduleThatMadeIt) {
  Workload workload = model_with(10, 8, 10);
  workload.schedule = [](Schedule& s, const ScheduleOptions&) {
    const auto& kept = s[std::string("posi") + "tions"].checkpoint();
    const auto& orphan = Schedule()["head"].sync();
    kept.freeze();
    orphan.freeze();
  };
  std::vector<std::string> frozen;
  for (const Parameter& parameter : scheduled_model(workload).parameters) {
    if (parameter.is_frozen()) frozen.push_back(parameter.name);
  }
  EXPECT_THAT(frozen, ::testing::ElementsAre("positions.weight"));
}

}  // namespace
}  // namespace plait::testing
