// What an objective sees of a batch, what is compiled for it, and what it is refused for.

#include <numeric>

#include <gmock/gmock.h>

#include "kernels/registry.h"
#include "parallel/ranks/world.h"
#include "parallel/runtime/state.h"
#include "tests/layouts/harness/trial.h"
#include "tests/layouts/objectives.h"
#include "tests/support/errors.h"

namespace plait::testing {
namespace {

using ::testing::DoubleNear;
using ::testing::Pair;
using Trace = decltype(Objective::trace);

// The model gives each token its own id as a number.
Workload counting(const Trace& trace, Objective::Data data = Objective::Data::preference_pairs) {
  return {.model = [](const Scope& scope,
                      Value ids) { return scope.call("tokens", Embedding{100, 1}, ids); },
          .objective = {"test", trace, data},
          .schedule = [](Schedule&, const ScheduleOptions&) {},
          .sequence = 8,
          .global_batch = 2,
          .micro_batch = 1,
          .has_documents = true};
}

TEST(Objective, SeesTheTargetsTheMaskAndTheRecordsBounds) {
  const Workload workload = counting([](const Scope& scope, const Prediction& p) {
    const Value id = p.output();
    const auto as_number = [&](const char* name, Value ids) {
      return scope.call(name, Embedding{.count = 100, .features = 1, .tied_to = "tokens.weight"},
                        ids);
    };
    scope.add_loss("loss", as_number("targets", p.targets()));
    scope.report("after_next", as_number("after_next", shift(p.targets(), 1)));
    scope.report("previous", as_number("previous", shift(p.tokens(), -1)));
    scope.report("counted", sum_by_record(p.loss_mask()));
    const Value margin = sum_by_record(id * p.last_tokens() * p.preferences());
    scope.report("margin", margin);
    scope.report("wins", activate(margin, Activation::step));
    scope.report("spread", by_token(margin));
    scope.report("ratio", (10 - margin) / (sum_by_record(p.loss_mask()) - 0.5F) / 4);
  });
  World world;
  const std::unique_ptr<Device> device = open_device("cpu", {});
  Executor executor(compile_evaluation(workload, 0), *device, world.group());
  load_state(executor, StateKind::weight, [](const Parameter&, const Region& region, auto out) {
    std::iota(out.begin(), out.end(), region.rows.begin);
  });
  // Two pairs, and then one with padding.
  const std::vector<std::int32_t> tokens = {1, 2, 3, 4, 5, 6, 7, 8, 30, 20, 10, 11, 12, 0, 0, 0};
  const std::vector<std::int32_t> targets = {2, 3, 4, 5, 6, 7, 8, 9, 20, 10, 11, 12, 13, 0, 0, 0};
  const std::vector<std::int32_t> positions = {0, 1, 0, 1, 2, 0, 0, 1, 0, 1, 0, 1, 2, 0, 0, 0};
  const std::vector<std::int8_t> sides = {1, 1, -1, -1, -1, 1, -1, -1, 1, 1, -1, -1, -1, 0, 0, 0};
  const std::vector<float> mask = {1, 0, 0, 1, 0, 0, 1, 0, 1, 0, 0, 0, 0, 0, 0, 0};
  const std::vector<std::int32_t> lengths = {8, 5};
  const Evaluation result =
      Trainer(executor, 8, 2, {}).evaluate({tokens, targets, mask, positions, lengths, sides});

  EXPECT_DOUBLE_EQ(result.loss(), (2 + 5 + 8 + 20) / 4.0);
  const auto is = [](const char* name, double mean) { return Pair(name, DoubleNear(mean, 1e-12)); };
  EXPECT_THAT(result.reports(),
              ::testing::ElementsAre(
                  is("after_next", (3 + 6 + 9 + 10) / 4.0), is("previous", (0 + 3 + 0 + 0) / 4.0),
                  is("counted", 4 / 3.0), is("margin", ((2 - 5) + (6 - 8) + (20 - 12)) / 3.0),
                  is("wins", 1 / 3.0), is("spread", (-3 - 3 - 2 + 8) / 4.0),
                  Pair("ratio", DoubleNear((13 / 1.5 + 12 / 0.5 + 2 / 0.5) / 12, 1e-6))));
}

// The most logits that any kernel of a step touches, in tokens.
Index most_logits(const Workload& workload, Index ids) {
  const Program program =
      (workload.scores == Scores::none ? compile_training : compile_evaluation)(workload, 0);
  Index most = 0;
  for (const Routine routine : {Routine::gradients, Routine::evaluate}) {
    for (const Instruction& instruction : program[routine]) {
      if (!std::holds_alternative<Kernel>(instruction)) continue;
      for_each_tensor(std::get<Kernel>(instruction), [&](const Tensor& x, Access) {
        if (x.columns == ids) most = std::max(most, x.rows);
      });
    }
  }
  return most;
}

TEST(Objective, WholeLogitsAreNeverMade) {
  for (const Objective& objective :
       {Objective::causal, with_z_loss(Objective::causal, 0.1F), lookahead, contrast, dpo(0.1F),
        distill(1, 1), distill(1, 0.5F), with_z_loss(distill(2, 0.5F), 0.1F)}) {
    const Trial plain = make_trial(small_model("llama", 0), /*global_batch=*/8, /*sequence=*/50);
    Trial capped = plain;
    capped.workload.model = with_capped_logits(plain.workload.model);
    for (Trial trial : {plain, capped, with_adapters(capped, {.rank = 3}, false)}) {
      trial.workload.objective = objective;
      trial.workload.teacher = {capped.workload.model, schedule_decoder};
      EXPECT_EQ(most_logits(trial.workload, 101), 40) << objective.name;
      trial.workload.layout.tensor = 2;
      trial.workload.options.grain = 1;
      EXPECT_EQ(most_logits(trial.workload, 51), 40) << objective.name;
      trial.workload.scores = Scores::metrics;
      EXPECT_EQ(most_logits(trial.workload, 51), 40) << objective.name;
    }
  }
}

TEST(Objective, OnlyAValueThatScoresTargetsLimitsTheIds) {
  const auto limits_to_one_id = [](const std::function<Value(const Prediction&)>& term) {
    const Trace trace = [&](const Scope& s, const Prediction& p) { s.add_loss("loss", term(p)); };
    const Graph graph = training_graph(counting(trace, Objective::Data::next_tokens));
    return std::ranges::count(graph.inputs, 1, &GraphInput::most_ids) > 0;
  };
  using P = const Prediction&;
  EXPECT_FALSE(limits_to_one_id([](P p) { return log_sum_exp(p.output()); }));
  EXPECT_TRUE(limits_to_one_id([](P p) { return log_probabilities(p.output(), p.targets()); }));
}

TEST(Objective, MistakesAreRefusedWithTheirCause) {
  const auto tracing = [](const Trace& trace) {
    return [=] { training_graph(counting(trace, Objective::Data::next_tokens)); };
  };
  using S = const Scope&;
  using P = const Prediction&;
  EXPECT_THAT(tracing([](S s, P p) { s.add_loss("my_loss", p.output()); }), refuses("'loss'"));
  EXPECT_THAT(tracing([](S s, P p) { s.report("lr", p.output()); }), refuses("'lr'"));
  EXPECT_THAT(tracing([](S s, P p) { s.report("expert_load", p.output()); }),
              refuses("'expert_load'"));
  EXPECT_THAT(tracing([](S, P p) { p.preferences(); }), refuses("preference_pairs"));
  EXPECT_THAT(tracing([](S, P p) { under_reference(sum_by_record(p.output())); }),
              refuses("preference_pairs"));
  EXPECT_THAT(
      tracing([](S s, P p) { s.add_loss("loss", kl_divergence(p.teacher_logits(), p.output())); }),
      refuses("distill.teacher"));
  EXPECT_THAT(tracing([](S, P p) { shift(p.output(), 1); }), refuses("shift"));
  EXPECT_THAT(tracing([](S, P p) { p.output() / 0; }), refuses("not finite"));
  EXPECT_THAT(tracing([](S, P p) { p.hidden(); }), refuses("head", "Linear"));
  EXPECT_THAT(tracing([](S, P p) { p.output() + sum_by_record(p.output()); }), refuses("by_token"));
  EXPECT_THAT(tracing([](S s, P p) { s.call("norm", Norm{}, p.loss_mask()); }),
              refuses("objective.norm", "fp32"));
  EXPECT_THAT(tracing([](S s, P p) {
                s.add_loss("loss", p.output());
                s.add_loss("loss", sum_by_record(p.output()));
              }),
              refuses("'loss'"));
}

}  // namespace
}  // namespace plait::testing
