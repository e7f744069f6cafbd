#include "models/lora/base.h"

#include "core/error.h"
#include "data/hasher.h"

namespace plait {
namespace {

std::vector<float> values_of(const ParameterReader& read, const Parameter& parameter,
                             const Region& region) {
  std::vector<float> values(region.size());
  read(parameter, region, values);
  return values;
}

// `out` holds `region` of the site's weight.
void add_adapter(const AdapterSite& site, const ParameterReader& read, const LoraSettings& settings,
                 const Region& region, std::span<float> out) {
  const Range features = site.adapter.features;
  const Range rows = intersect(region.rows, features);
  if (rows.empty()) return;
  const int rank = settings.rank;
  const Index width = region.columns.size();
  const std::vector<float> a =
      values_of(read, a_of(site.adapter, site.weight, rank), {{0, rank}, region.columns});
  const std::vector<float> b = values_of(read, b_of(site.adapter, site.weight, rank),
                                         {rows.shifted(-features.begin), {0, rank}});
  std::vector<double> sums;
  for (Index row = 0; row < rows.size(); ++row) {
    const std::span weights = out.subspan((rows.begin - region.rows.begin + row) * width, width);
    sums.assign(weights.begin(), weights.end());
    for (int inner = 0; inner < rank; ++inner) {
      const double factor = settings.scale() * b[row * rank + inner];
      for (Index column = 0; column < width; ++column)
        sums[column] += factor * a[inner * width + column];
    }
    std::ranges::copy(sums, weights.begin());
  }
}

}  // namespace

std::uint64_t base_hash(const std::vector<Parameter>& parameters, const ParameterReader& read,
                        int part, int parts, const std::function<void()>& progress) {
  constexpr Index band_size = Index{1} << 20;
  std::uint64_t sum = 0;
  Index bands = 0;
  for (const Parameter& parameter : parameters) {
    const Index height = divide_up(band_size, parameter.columns);
    for (Index row = 0; row < parameter.rows; row += height) {
      if (bands++ % parts != part) continue;
      Hasher hash;
      hash.add_array(parameter.name);
      hash.add_number(row);
      hash.add_array(
          values_of(read, parameter,
                    intersect(parameter.whole(), {{row, row + height}, {0, parameter.columns}})));
      sum += hash.value();
      if (progress) progress();
    }
  }
  return sum;
}

void require_base(const AdaptedSource& source, std::uint64_t hash) {
  if (!source.lora || source.lora->base.hash.value_or(hash) == hash) return;
  refuse(
      "The adapters in {0} were trained on other weights than {1} has now. Give their base as "
      "model.pretrained, with model.adapter={0}.",
      source.lora->folder.string(), source.base.empty() ? "this fresh model" : source.base);
}

ParameterReader merged(ParameterReader base, AdapterWeights adapters,
                       const LoraSettings& settings) {
  return [base = std::move(base), adapters = std::move(adapters), settings](
             const Parameter& parameter, const Region& region, std::span<float> out) {
    base(parameter, region, out);
    for (const AdapterSite& site : adapters.sites) {
      if (site.weight.name == parameter.name)
        add_adapter(site, adapters.read, settings, region, out);
    }
  };
}

}  // namespace plait
