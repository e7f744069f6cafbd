#include "launcher/parity/gradients.h"

#include <algorithm>
#include <cmath>
#include <limits>

#include "parallel/runtime/state.h"

namespace plait {
namespace {

constexpr Index band_elements = Index{1} << 20;

struct Extremes {
  double baseline = 0;
  double difference = 0;
};

Extremes measure(const Parameter& parameter, const Region& part, const GradientCopy& run,
                 const GradientCopy& baseline, ProcessGroup& world) {
  Extremes extremes;
  const Index height = std::max<Index>(1, band_elements / part.columns.size());
  for (Index row = part.rows.begin; row < part.rows.end; row += height) {
    const Region band = {{row, std::min(part.rows.end, row + height)}, part.columns};
    const Index rows = band.rows.size();
    std::vector<float> values(2 * band.size());
    const Tensor both = Tensor::at(values.data(), DType::f32, 2 * rows, band.columns.size());
    baseline.paste(parameter.name, band, both.slice_rows({0, rows}));
    run.paste(parameter.name, band, both.slice_rows({rows, 2 * rows}));
    // Each element comes from one rank and is zero on the others, so the sum is exact.
    world.run({Transfer::Kind::all_reduce, both, both});

    for (Index index = 0; index < band.size(); ++index) {
      const double difference = std::abs(values[index] - values[band.size() + index]);
      extremes.baseline = std::max<double>(extremes.baseline, std::abs(values[index]));
      extremes.difference = std::isnan(difference) ? std::numeric_limits<double>::infinity()
                                                   : std::max(extremes.difference, difference);
    }
  }
  return extremes;
}

}  // namespace

GradientCopy::GradientCopy(Executor& executor) {
  visit_state(executor, StateKind::gradient,
              [&](const Parameter& parameter, const Region& region, std::span<const float> values) {
                pieces_.emplace(parameter.name, Piece{region, {values.begin(), values.end()}});
              });
}

void GradientCopy::paste(const std::string& parameter, const Region& region,
                         const Tensor& out) const {
  for (auto [entry, end] = pieces_.equal_range(parameter); entry != end; ++entry) {
    const Piece& piece = entry->second;
    const Region common = intersect(piece.region, region);
    if (common.empty()) continue;
    const Tensor from = Tensor::at(piece.values.data(), DType::f32, piece.region.rows.size(),
                                   piece.region.columns.size())
                            .slice(common.within(piece.region));
    const Tensor to = out.slice(common.within(region));
    for (Index row = 0; row < from.rows; ++row) {
      std::copy_n(from.row<float>(row), from.columns, to.row<float>(row));
    }
  }
}

std::vector<GradientDifference> compare_gradients(const std::vector<Parameter>& parameters,
                                                  const GradientCopy& run,
                                                  const GradientCopy& baseline,
                                                  ProcessGroup& world) {
  std::vector<GradientDifference> differences;
  std::vector<double> scales;
  for (const Parameter& parameter : parameters) {
    if (parameter.is_frozen()) continue;
    double query_scale = 0;
    for (const ParameterPart& part : parameter.parts) {
      auto [scale, difference] =
          measure(parameter, parameter.region_of(part), run, baseline, world);
      // A key bias shifts all of a query's scores alike, so its gradient can be rounding alone.
      if (part.name == "q") query_scale = scale;
      if (part.name == "k" && parameter.is_vector()) scale = std::max(scale, query_scale);
      differences.push_back({parameter.name, part.name, difference});
      scales.push_back(scale);
    }
  }
  // A gradient that is zero in theory, as that of a query which sees one key, has no scale of its
  // own.
  const double largest = scales.empty() ? 0 : std::ranges::max(scales);
  for (std::size_t index = 0; index < scales.size(); ++index) {
    double& difference = differences[index].relative;
    if (difference != 0) difference /= scales[index] > 0 ? scales[index] : largest;
  }
  std::ranges::reverse(differences);
  return differences;
}

}  // namespace plait
