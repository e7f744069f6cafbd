#include "models/hugging_face/names.h"

#include <optional>
#include <string_view>

#include "core/error.h"

namespace plait {
namespace {

// What the * of `pattern` stands for in `path`: nothing if it has none. Empty if they differ.
std::optional<std::string_view> match(std::string_view pattern, std::string_view path) {
  const std::size_t star = pattern.find('*');
  if (star == std::string_view::npos) {
    return pattern == path ? std::optional(std::string_view()) : std::nullopt;
  }
  const std::string_view after = pattern.substr(star + 1);
  if (path.size() < pattern.size() || !path.starts_with(pattern.substr(0, star)) ||
      !path.ends_with(after)) {
    return std::nullopt;
  }
  return path.substr(star, path.size() - star - after.size());
}

// The runs of a QKV stored as `groups` runs of heads, each with its three parts in `order`.
std::vector<StoredRun> grouped_runs(const Parameter& parameter, int groups,
                                    std::initializer_list<int> order) {
  std::vector<StoredRun> runs;
  Index stored = 0;
  for (int group = 0; group < groups; ++group) {
    for (const int part : order) {
      const Range all = parameter.parts[part].features;
      runs.push_back({deal(all.size(), groups, group).shifted(all.begin), stored});
      stored += all.size() / groups;
    }
  }
  return runs;
}

std::vector<StoredRun> runs_of(const Parameter& parameter, Packing packing, Range features,
                               int qkv_groups) {
  constexpr int q = 0;
  constexpr int k = 1;
  constexpr int v = 2;
  if (packing == Packing::grouped) return grouped_runs(parameter, qkv_groups, {q, v, k});
  if (packing == Packing::per_head && parameter.heads->key_values > 1) {
    return grouped_runs(parameter, parameter.heads->queries, {q, k, v});
  }
  return {{features, 0}};
}

StoredPart stored_part(std::string name, const Parameter& parameter, Packing packing,
                       Range features, int qkv_groups) {
  StoredPart part{.name = std::move(name),
                  .shape = {features.size()},
                  .transposed = packing == Packing::transposed && !parameter.is_vector,
                  .runs = runs_of(parameter, packing, features, qkv_groups)};
  if (!parameter.is_vector) {
    part.shape.insert(part.transposed ? part.shape.begin() : part.shape.end(), parameter.columns);
  }
  return part;
}

}  // namespace

std::vector<StoredPart> stored_parts(const HuggingFaceNames& names, const Parameter& parameter,
                                     int qkv_groups) {
  const std::size_t dot = parameter.name.rfind('.');
  const std::string path = parameter.name.substr(0, dot);
  const std::string leaf = parameter.name.substr(dot);
  const Range all{0, parameter.is_vector ? parameter.columns : parameter.rows};
  if (path == "head") return {stored_part("lm_head" + leaf, parameter, Packing::plain, all, 0)};

  for (const StoredModule& module : names.modules) {
    const std::optional<std::string_view> block = match(module.path, path);
    if (!block) continue;
    std::vector<StoredPart> parts;
    for (std::string name : module.names) {
      if (!block->empty()) name.replace(name.find('*'), 1, *block);
      const Range features = module.names.size() > 1 ? parameter.parts[parts.size()].features : all;
      parts.push_back(stored_part(fmt::format("{}{}{}", names.prefix, name, leaf), parameter,
                                  module.packing, features, qkv_groups));
    }
    return parts;
  }
  refuse("{} has no name in Transformers' {}.", parameter.name, names.architecture);
}

}  // namespace plait
