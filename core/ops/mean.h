#pragma once

#include <string_view>

#include "core/graph/graph.h"

namespace plait {

// Adds the weighted sum of a value's rows to a metric. Inputs: the value, the weights.
class MeanOp : public Op {
 public:
  MeanOp(Metric metric, int index) : metric_(std::move(metric)), index_(index) {}

  const Metric& metric() const { return metric_; }
  int index() const { return index_; }  // In Graph::metrics.

  std::string_view name() const override { return "mean"; }
  bool runs_in_chunks() const override { return metric_.weights == input::loss_weights; }
  bool has_gradient() const override { return metric_.is_trained; }
  bool runs_in(Mode mode) const override;
  Signature place(const std::vector<Placement>& given) const override;
  Backward emit(Emitter& emitter) const override;

 private:
  void add(Emitter& emitter, const Tensor& gradient) const;

  Metric metric_;
  int index_;
};

// Whether a model or an objective may log a number under this name: Plait's own are taken.
bool is_metric_name(std::string_view name);

}  // namespace plait
