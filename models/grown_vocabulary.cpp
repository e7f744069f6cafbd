#include "models/grown_vocabulary.h"

#include <algorithm>
#include <map>
#include <memory>
#include <mutex>

#include "data/json.h"

namespace plait {
namespace {

// A parameter that has gained output features: an embedding, a head, or a head's bias.
class GrownParameter {
 public:
  GrownParameter(Parameter stored, ParameterReader read)
      : stored_(std::move(stored)), read_(std::move(read)) {}

  void read(const Region& region, std::span<float> out) {
    const Region old = intersect(region, stored_.whole());
    const Index old_size = old.empty() ? 0 : old.size();
    if (old_size > 0) read_(stored_, old, out.first(old_size));
    if (old_size == region.size()) return;
    std::call_once(has_mean_, [&] { mean_ = mean_feature(); });
    const Range columns = stored_.is_vector() ? Range{0, 1} : region.columns;
    for (Index at = old_size; at < region.size(); at += columns.size()) {
      std::copy_n(mean_.begin() + columns.begin, columns.size(), out.begin() + at);
    }
  }

 private:
  // Summed over the whole parameter in one order, so that every layout gets the same bits.
  std::vector<float> mean_feature() const {
    const Index features = stored_.output_features();
    const Index width = stored_.size() / features;
    const Index step = divide_up(Index{1} << 20, width);
    std::vector<double> sums(width);
    std::vector<float> values;
    for (Index first = 0; first < features; first += step) {
      const Region region =
          stored_.region_of({.features = {first, std::min(first + step, features)}});
      values.resize(region.size());
      read_(stored_, region, values);
      for (Index at = 0; at < region.size(); at += width) {
        for (Index column = 0; column < width; ++column) sums[column] += values[at + column];
      }
    }
    std::vector<float> mean(width);
    std::ranges::transform(sums, mean.begin(), [&](double sum) { return sum / features; });
    return mean;
  }

  Parameter stored_;
  ParameterReader read_;
  std::once_flag has_mean_;
  std::vector<float> mean_;
};

}  // namespace

Index base_vocabulary_size(const std::vector<std::filesystem::path>& tokenizer_files) {
  const auto find = [&](const char* name) {
    return std::ranges::find(tokenizer_files, name, &std::filesystem::path::filename);
  };
  const auto whole = find("tokenizer.json");
  const auto vocabulary = find("vocab.json");
  const auto none = tokenizer_files.end();
  if (whole == none && vocabulary != none) return std::ssize(read_json(*vocabulary));
  // A tokenizer.json that its owner has renamed comes alone.
  return std::ssize(read_json(whole == none ? tokenizer_files.at(0) : *whole)["model"]["vocab"]);
}

ParameterReader with_grown_rows(ParameterReader read, const std::vector<Parameter>& stored) {
  const auto grown = std::make_shared<std::map<std::string, GrownParameter>>();
  for (const Parameter& parameter : stored) grown->try_emplace(parameter.name, parameter, read);
  return [grown, read = std::move(read)](const Parameter& parameter, const Region& region,
                                         std::span<float> out) {
    const auto found = grown->find(parameter.name);
    return found == grown->end() ? read(parameter, region, out) : found->second.read(region, out);
  };
}

}  // namespace plait
