// Cutting each head into runs, and joining runs into heads. Each is the other's backward pass.

#include <numeric>

#include <fmt/ranges.h>

#include "core/error.h"
#include "core/mapped.h"
#include "core/ops/heads.h"
#include "core/ops/views.h"

namespace plait {
namespace {

using Sizes = std::vector<Index>;

Index total_of(const Sizes& sizes) { return std::reduce(sizes.begin(), sizes.end()); }

// Calls visit(in the whole, in the part) for each part. Both matrices have a row for each head.
void for_each_run(const Sizes& sizes, const Tensor& whole, const std::vector<Tensor>& parts,
                  const std::function<void(const Tensor&, const Tensor&)>& visit) {
  const Index rows = whole.size() / total_of(sizes);
  Range run;
  for (std::size_t part = 0; part < sizes.size(); ++part) {
    run = {run.end, run.end + sizes[part]};
    visit(whole.reshaped(rows, total_of(sizes)).slice_columns(run),
          parts[part].reshaped(rows, run.size()));
  }
}

std::vector<Tensor> emit_split_heads(Emitter& emitter, const Sizes& sizes, const Tensor& whole) {
  const std::vector<Tensor> parts = mapped(sizes, [&](Index size) {
    return emitter.temporary(whole.rows, whole.columns / total_of(sizes) * size);
  });
  for_each_run(sizes, whole, parts,
               [&](const Tensor& from, const Tensor& to) { emitter.run(kernel::Copy{from, to}); });
  return parts;
}

Tensor emit_join_heads(Emitter& emitter, const Sizes& sizes, const std::vector<Tensor>& parts) {
  const Tensor whole =
      emitter.temporary(parts[0].rows, parts[0].columns / sizes[0] * total_of(sizes));
  for_each_run(sizes, whole, parts,
               [&](const Tensor& to, const Tensor& from) { emitter.run(kernel::Copy{from, to}); });
  return whole;
}

class SplitHeadsOp : public Op {
 public:
  SplitHeadsOp(int heads, Sizes sizes) : heads_(heads), sizes_(std::move(sizes)) {}

  std::string_view name() const override { return "split_heads"; }
  std::string formula() const override { return fmt::format("split_heads {}", sizes_); }

  Signature place(const std::vector<Placement>& given) const override {
    Signature signature{.regroups_features = true};
    for (const Index size : sizes_) {
      const Signature part = place_by_heads({heads_, {{{total_of(sizes_)}}}, {{size}}}, given);
      signature.inputs = part.inputs;
      signature.outputs.push_back(part.outputs[0]);
    }
    return signature;
  }

  Backward emit(Emitter& emitter) const override {
    const std::vector<Tensor> parts = emit_split_heads(emitter, sizes_, emitter.input(0));
    for (int part = 0; part < std::ssize(parts); ++part) emitter.set_output(parts[part], part);

    return [this, parts](Emitter& emitter, Tensor /*the first part's*/) {
      emitter.add_gradient(0, emit_join_heads(emitter, sizes_, output_gradients(emitter, parts)));
    };
  }

 private:
  int heads_;
  Sizes sizes_;
};

class JoinHeadsOp : public Op {
 public:
  JoinHeadsOp(int heads, Sizes sizes) : heads_(heads), sizes_(std::move(sizes)) {}

  std::string_view name() const override { return "join_heads"; }
  std::string formula() const override { return fmt::format("join_heads {}", sizes_); }

  Signature place(const std::vector<Placement>& given) const override {
    const auto inputs = mapped(sizes_, [](Index size) { return HeadColumns{{size}}; });
    Signature signature = place_by_heads({heads_, inputs, {{total_of(sizes_)}}}, given);
    signature.regroups_features = true;
    return signature;
  }

  Backward emit(Emitter& emitter) const override {
    const auto parts = tabulated(sizes_.size(), [&](int part) { return emitter.input(part); });
    emitter.set_output(emit_join_heads(emitter, sizes_, parts));

    return [this](Emitter& emitter, Tensor dy) {
      const std::vector<Tensor> dx = emit_split_heads(emitter, sizes_, dy);
      // The last first, as in a concat.
      for (int part = std::ssize(dx) - 1; part >= 0; --part) emitter.add_gradient(part, dx[part]);
    };
  }

 private:
  int heads_;
  Sizes sizes_;
};

}  // namespace

std::vector<Value> split_heads(Value x, const std::vector<std::int64_t>& sizes) {
  const int heads = count_heads(x, sizes);
  return Tracer::of(x).apply_multi(std::make_shared<SplitHeadsOp>(heads, sizes), {x},
                                   mapped(sizes, [&](Index size) { return heads * size; }));
}

Value join_heads(const std::vector<Value>& parts, int heads) {
  if (parts.empty()) refuse("the model joins no values. Give join_heads at least one.");
  Tracer& tracer = Tracer::of(parts[0]);
  const Sizes sizes = mapped(parts, [&](Value part) {
    tracer.require_activation(part);
    tracer.require(heads > 0 && part.features() % heads == 0,
                   fmt::format("it joins {} features into {} heads, which must divide them",
                               part.features(), heads));
    return part.features() / heads;
  });
  return tracer.apply(std::make_shared<JoinHeadsOp>(heads, sizes), parts, heads * total_of(sizes));
}

}  // namespace plait
