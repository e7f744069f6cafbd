#include "core/ops/mean.h"

#include <algorithm>
#include <array>

#include <fmt/format.h>

#include "core/graph/emitter.h"
#include "core/graph/tracer.h"

namespace plait {
namespace {

void add_mean(Tracer& tracer, Value x, Metric metric) {
  if (tracer.type_of_numbers(x).rows == RowSpace::records) metric.weights = input::record_weights;
  const int index = tracer.graph().declare(metric);
  ++tracer.graph().means;
  const Metric& first = tracer.graph().metrics[index];
  tracer.require(first.weights == metric.weights && first.is_trained == metric.is_trained,
                 fmt::format("it adds to '{}' in another way than before. Give each kind of mean a "
                             "name of its own",
                             metric.name));
  tracer.apply_multi(std::make_shared<MeanOp>(metric, index), {x, tracer.input(metric.weights)},
                     {});
}

}  // namespace

bool MeanOp::runs_in(Mode mode) const {
  return mode == Mode::training || (mode == Mode::evaluation && metric_.is_validated());
}

Signature MeanOp::place(const std::vector<Placement>& given) const {
  return {std::vector(given.size(), Placement::replicated()), {}, /*regroups_features=*/true};
}

// A term of the loss is added with its gradient, in the backward pass.
Backward MeanOp::emit(Emitter& emitter) const {
  const bool waits = metric_.is_trained && emitter.spec().is(Mode::training);
  if (!waits) add(emitter, {});
  return [this, waits](Emitter& emitter, Tensor /*none*/) {
    if (!waits) return;
    const Tensor dx = emitter.needs_gradient(0) ? emitter.like(emitter.input(0)) : Tensor{};
    add(emitter, dx);
    emitter.add_gradient(0, dx);
  };
}

void MeanOp::add(Emitter& emitter, const Tensor& gradient) const {
  // Every context rank has each record's row, and needs its gradient, but only one may count it.
  const bool is_copy =
      emitter.info(0).type.rows == RowSpace::records && emitter.rank(context_axis) > 0;
  emitter.run(kernel::WeightedSum{emitter.input(0), emitter.input(1),
                                  is_copy ? Tensor{} : emitter.metric(index_), gradient,
                                  emitter.loss_grid()});
}

bool is_metric_name(std::string_view name) {
  constexpr std::array taken = {"step",   "loss",         "grad_norm", "lr",
                                "tflops", "tokens_per_s", "epoch",     "peak_memory_bytes",
                                "tasks",  "batch_tokens", "skipped",   "state_hash",
                                "losses"};
  return !name.empty() && std::ranges::count(taken, name) == 0 && !name.starts_with("val_") &&
         name.find_first_not_of("abcdefghijklmnopqrstuvwxyz0123456789_") == name.npos;
}

void Scope::add_loss(std::string_view name, Value terms, Mean mean) const {
  const bool is_main = name == "loss" && tracer_->is_in_objective();
  tracer_->require(is_main || (is_metric_name(name) && name.ends_with("_loss")),
                   fmt::format("it calls a loss '{}'. Use lower-case letters, digits and _, end "
                               "with _loss, and leave val_ to the validation",
                               name));
  const bool is_of_pairs = mean == Mean::over_token_pairs;
  tracer_->require(!is_of_pairs || !is_main, "only a further term can be a mean over token pairs");
  const Metric metric{std::string(name), is_of_pairs ? input::pair_weights : input::loss_weights};
  add_mean(*tracer_, terms, metric);
}

void Scope::report(std::string_view name, Value values) const {
  tracer_->require(is_metric_name(name) && !name.ends_with("_loss") && name != "expert_load",
                   fmt::format("it reports '{}'. Use lower-case letters, digits and _, do not end "
                               "with _loss, and avoid the names that Plait logs itself",
                               name));
  add_mean(*tracer_, values, {.name = std::string(name), .is_trained = false});
}

}  // namespace plait
