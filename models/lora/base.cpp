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
  const Index of_expert = features.size() / std::max(1, site.weight.experts);
  const auto expert_of = [&](Index row) { return (row - features.begin) / of_expert; };
  const Range experts = {expert_of(rows.begin), expert_of(rows.end - 1) + 1};
  const std::vector<float> a =
      values_of(read, a_of(site.adapter, site.weight, rank),
                {{experts.begin * rank, experts.end * rank}, region.columns});
  const std::vector<float> b = values_of(read, b_of(site.adapter, site.weight, rank),
                                         {rows.shifted(-features.begin), {0, rank}});
  std::vector<double> sums;
  for (Index row = 0; row < rows.size(); ++row) {
    const std::span weights = out.subspan((rows.begin - region.rows.begin + row) * width, width);
    sums.assign(weights.begin(), weights.end());
    const Index first = (expert_of(rows.begin + row) - experts.begin) * rank;
    for (int inner = 0; inner < rank; ++inner) {
      const double factor = settings.scale() * b[row * rank + inner];
      for (Index column = 0; column < width; ++column)
        sums[column] += factor * a[(first + inner) * width + column];
    }
    std::ranges::copy(sums, weights.begin());
  }
}

// `out` holds `region` of the table.
void add_rows(const AddedRows& added, const ParameterReader& read, const Region& region,
              std::span<float> out) {
  const Range rows = intersect(region.rows, added.rows);
  if (rows.empty()) return;
  const std::vector<float> gains =
      values_of(read, added.parameter(), {rows.shifted(-added.rows.begin), region.columns});
  const std::span own = out.subspan((rows.begin - region.rows.begin) * region.columns.size());
  std::ranges::transform(gains, own, own.begin(), std::plus());
}

// PEFT's stored rows minus the table's, in a region of [added ids, features].
void read_gains(const AddedRows& added, const ParameterReader& table, const ParameterReader& stored,
                const Region& region, std::span<float> out) {
  const std::vector<float> before =
      values_of(table, added.table, {region.rows.shifted(added.rows.begin), region.columns});
  std::ranges::copy(before, out.begin());
  stored(added.parameter(), region, out);
  std::ranges::transform(out, before, out.begin(), std::minus());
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

void require_base(const ModelOrigin& origin, std::uint64_t hash) {
  if (!origin.lora || origin.lora->base.hash.value_or(hash) == hash) return;
  refuse(
      "The adapters in {0} were trained on other weights than {1} has now. Give their base as "
      "model.pretrained, with model.adapter={0}.",
      origin.lora->folder.string(), origin.base.empty() ? "this fresh model" : origin.base);
}

ParameterReader adapted(ParameterReader base, const AdapterWeights& adapters, std::uint64_t seed) {
  ParameterReader read = [base = std::move(base), stored = adapters.stored, own = adapters.read,
                          fresh = fresh_weights(seed)](const Parameter& parameter,
                                                       const Region& region, std::span<float> out) {
    const std::string& name = parameter.name;
    (stored.contains(name)        ? own
     : is_adapter_parameter(name) ? fresh
                                  : base)(parameter, region, out);
  };
  if (!adapters.stores_whole_rows) return read;
  return [read = std::move(read), adapters](const Parameter& parameter, const Region& region,
                                            std::span<float> out) {
    for (const AddedRows& added : adapters.added_rows) {
      if (added.parameter().name != parameter.name || !adapters.stored.contains(parameter.name))
        continue;
      return read_gains(added, read, adapters.read, region, out);
    }
    read(parameter, region, out);
  };
}

ParameterReader merged(ParameterReader adapted, AdapterWeights adapters,
                       const LoraSettings& settings) {
  return [read = std::move(adapted), adapters = std::move(adapters), settings](
             const Parameter& parameter, const Region& region, std::span<float> out) {
    read(parameter, region, out);
    for (const AddedRows& added : adapters.added_rows) {
      if (added.table.name == parameter.name) add_rows(added, read, region, out);
    }
    for (const AdapterSite& site : adapters.sites) {
      if (site.weight.name == parameter.name) add_adapter(site, read, settings, region, out);
    }
  };
}

}  // namespace plait
