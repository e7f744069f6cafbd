// Cutting a value's features into parts, and joining parts. Each is the other's backward pass.
// Features that are split among ranks stay where they are whenever every rank has some of every
// part, as it has of a QkvProjection's queries, keys and values.

#include <algorithm>
#include <numeric>
#include <optional>

#include <fmt/ranges.h>

#include "core/error.h"
#include "core/mapped.h"
#include "core/ops/heads.h"
#include "core/ops/views.h"

namespace plait {
namespace {

using enum Placement::Kind;

// How the ranks hold `part` of a value whose columns are split. Empty unless all hold as many runs.
std::optional<Placement> placement_of_part(const Placement& whole, Range part) {
  std::vector<Extents> extents = within(whole.extents, part);
  for (const Extents& kept : extents) {
    if (kept.empty() || kept.size() != extents[0].size()) return std::nullopt;
  }
  return Placement::columns(std::move(extents));
}

// Cuts x into runs of these widths.
std::vector<Tensor> emit_split(Emitter& emitter, const Tensor& x,
                               const std::vector<Index>& widths) {
  std::vector<Tensor> parts;
  Range run;
  for (const Index width : widths) {
    run = {run.end, run.end + width};
    parts.push_back(emit_join(emitter, {x.slice_columns(run)}));
  }
  return parts;
}

class SplitOp : public Op {
 public:
  explicit SplitOp(std::vector<Index> sizes) : sizes_(std::move(sizes)) {}

  std::string_view name() const override { return "split"; }
  std::string formula() const override { return fmt::format("split {}", sizes_); }

  Signature place(const std::vector<Placement>& given) const override {
    std::vector<Placement> parts;
    Range part;
    for (const Index size : sizes_) {
      part = {part.end, part.end + size};
      if (!given[0].is(columns)) break;
      if (auto held = placement_of_part(given[0], part)) parts.push_back(std::move(*held));
    }
    if (parts.size() == sizes_.size()) return {given, parts, /*regroups_features=*/true};
    const Placement whole = with_whole_rows(given[0]);
    return {{whole}, std::vector(sizes_.size(), whole), /*regroups_features=*/true};
  }

  Backward emit(Emitter& emitter) const override {
    const auto width = [&](int part) { return emitter.own_columns(emitter.output_info(part)); };
    const auto parts = emit_split(emitter, emitter.input(0), tabulated(sizes_.size(), width));
    for (int part = 0; part < std::ssize(parts); ++part) emitter.set_output(parts[part], part);

    return [parts](Emitter& emitter, Tensor /*the first part's*/) {
      emitter.add_gradient(0, emit_join(emitter, output_gradients(emitter, parts)));
    };
  }

 private:
  std::vector<Index> sizes_;
};

class ConcatOp : public Op {
 public:
  ConcatOp(std::vector<Index> sizes, HeadShapes shapes)
      : sizes_(std::move(sizes)), shapes_(std::move(shapes)) {}

  std::string_view name() const override { return "concat"; }

  Signature place(const std::vector<Placement>& given) const override {
    if (shapes_.heads > 0) return place_by_heads(shapes_, given);
    if (std::ranges::all_of(given, [](const Placement& part) { return part.is(columns); })) {
      return {given, {side_by_side(given)}, /*regroups_features=*/true};
    }
    const bool by_tokens = std::ranges::count(given, tokens, &Placement::kind) > 0;
    const Placement whole = by_tokens ? Placement::tokens() : Placement::replicated();
    return {std::vector(given.size(), whole), {whole}, /*regroups_features=*/true};
  }

  Backward emit(Emitter& emitter) const override {
    const auto parts = tabulated(sizes_.size(), [&](int part) { return emitter.input(part); });
    emitter.set_output(emit_join(emitter, parts));

    return [widths = mapped(parts, &Tensor::columns)](Emitter& emitter, Tensor dy) {
      const std::vector<Tensor> dx = emit_split(emitter, dy, widths);
      // Last part first. A value that is joined twice then adds its gradients in the same order,
      // whether or not its parts come through a RedistributeOp.
      for (int part = std::ssize(dx) - 1; part >= 0; --part) emitter.add_gradient(part, dx[part]);
    };
  }

 private:
  Placement side_by_side(const std::vector<Placement>& parts) const {
    std::vector<Extents> extents(parts[0].extents.size());
    Index start = 0;
    for (std::size_t part = 0; part < parts.size(); start += sizes_[part++]) {
      for (std::size_t rank = 0; rank < extents.size(); ++rank) {
        for (const Range run : parts[part].extents[rank]) {
          extents[rank].push_back(run.shifted(start));
        }
      }
    }
    return Placement::columns(std::move(extents));
  }

  std::vector<Index> sizes_;
  HeadShapes shapes_;  // Of no heads, unless the parts must be placed by them.
};

}  // namespace

std::vector<Value> split(Value x, const std::vector<std::int64_t>& sizes) {
  Tracer& tracer = Tracer::of(x);
  tracer.require_activation(x);
  const auto fits = [&](Index size) { return size > 0 && size <= x.features(); };
  tracer.require(
      std::ranges::all_of(sizes, fits) && std::reduce(sizes.begin(), sizes.end()) == x.features(),
      fmt::format("it splits {} features into {}, but the parts must be at least 1 and add up",
                  x.features(), sizes));
  if (sizes.size() == 1) return {x};
  return tracer.apply_multi(std::make_shared<SplitOp>(sizes), {x}, sizes);
}

Value slice(Value x, std::int64_t begin, std::int64_t end) {
  Tracer::of(x).require(0 <= begin && begin < end && end <= x.features(),
                        fmt::format("it takes the features from {} up to {} of a value that has {}",
                                    begin, end, x.features()));
  std::vector<Index> sizes = {begin, end - begin, x.features() - end};
  std::erase(sizes, 0);
  return split(x, sizes)[begin == 0 ? 0 : 1];
}

Value concat(const std::vector<Value>& parts) { return concat_heads(parts, {}); }

Value concat_heads(const std::vector<Value>& parts, HeadShapes shapes) {
  if (parts.empty()) refuse("the model joins no values. Give concat at least one.");
  Tracer& tracer = Tracer::of(parts[0]);
  std::vector<Index> sizes;
  for (const Value part : parts) {
    tracer.require_activation(part);
    sizes.push_back(part.features());
  }
  if (parts.size() == 1) return parts[0];
  return tracer.apply(std::make_shared<ConcatOp>(sizes, std::move(shapes)), parts,
                      std::reduce(sizes.begin(), sizes.end()));
}

}  // namespace plait
