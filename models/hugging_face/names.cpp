#include "models/hugging_face/names.h"

#include <algorithm>
#include <optional>
#include <string_view>

#include "core/error.h"

namespace plait {
namespace {

// Removes the first part from a path, and returns it.
std::string_view take_part(std::string_view& path) {
  const std::string_view part = path.substr(0, path.find('.'));
  path.remove_prefix(std::min(part.size() + 1, path.size()));
  return part;
}

// What each * of `pattern` stands for in `path`. Empty if they differ.
std::optional<std::vector<std::string_view>> match(std::string_view pattern,
                                                   std::string_view path) {
  std::vector<std::string_view> stars;
  while (!pattern.empty() && !path.empty()) {
    const std::string_view wanted = take_part(pattern);
    const std::string_view part = take_part(path);
    if (wanted == "*") {
      stars.push_back(part);
    } else if (wanted != part) {
      return std::nullopt;
    }
  }
  return pattern.empty() && path.empty() ? std::optional(stars) : std::nullopt;
}

bool names_a_parameter(const StoredModule& row) {
  return row.path.ends_with(".weight") || row.path.ends_with(".bias");
}

// The row that counts for a parameter, with its names written out for that parameter.
StoredModule row_for(const HuggingFaceForm& form, std::string_view parameter) {
  const std::size_t dot = std::min(parameter.rfind('.'), parameter.size());
  for (std::size_t i = form.modules.size(); i-- > 0;) {
    const StoredModule& row = form.modules[i];
    const bool is_whole = names_a_parameter(row);
    const auto stars = match(row.path, is_whole ? parameter : parameter.substr(0, dot));
    if (!stars) continue;
    StoredModule filled = row;
    const auto fill = [&](std::string& name) {
      for (const std::string_view star : *stars) name.replace(name.find('*'), 1, star);
      if (!is_whole) name += parameter.substr(dot);
    };
    std::ranges::for_each(filled.names, fill);
    if (!filled.other_name.empty()) fill(filled.other_name);
    return filled;
  }
  return {};
}

// Each expert's names in turn.
std::vector<std::string> for_each_expert(const std::vector<std::string>& names, int experts) {
  std::vector<std::string> all;
  for (int expert = 0; expert < experts; ++expert) {
    for (std::string name : names) {
      const std::size_t mark = name.find('#');
      if (mark == std::string::npos) return names;
      all.push_back(name.replace(mark, 1, std::to_string(expert)));
    }
  }
  return all;
}

// The runs of a QKV stored as `groups` runs of heads, each with its three parts in `order`.
std::vector<StoredRun> grouped_runs(const Parameter& parameter, int groups,
                                    std::initializer_list<int> order) {
  std::vector<StoredRun> runs;
  Index stored = 0;
  for (int group = 0; group < groups; ++group) {
    for (const int part : order) {
      const Range all = parameter.parts[part].features;
      runs.push_back({shard_of(all.size(), groups, group).shifted(all.begin), stored});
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
  if (packing == Packing::per_head && parameter.parts[k].group < parameter.heads) {
    return grouped_runs(parameter, parameter.heads, {q, k, v});
  }
  return {{features, 0}};
}

StoredPart stored_part(std::string name, const Parameter& parameter, Packing packing,
                       Range features, int qkv_groups) {
  StoredPart part{.name = std::move(name),
                  .shape = {features.size()},
                  .transposed = packing == Packing::transposed && !parameter.is_vector(),
                  .runs = runs_of(parameter, packing, features, qkv_groups)};
  if (!parameter.is_vector()) {
    part.shape.insert(part.transposed ? part.shape.begin() : part.shape.end(), parameter.columns);
  }
  if (packing == Packing::one_row) part.shape.insert(part.shape.begin(), 1);
  if (packing == Packing::depthwise) part.shape.insert(part.shape.begin() + 1, 1);
  return part;
}

// All experts in one tensor.
StoredPart stored_stack(std::string name, const Parameter& parameter, Packing packing) {
  StoredPart stack{.name = std::move(name),
                   .shape = {parameter.experts, parameter.rows / parameter.experts},
                   .transposed = packing == Packing::interleaved,
                   .runs = {{parameter.whole().rows, 0}},
                   .is_stack = true};
  // Their biases are a table of one column.
  if (parameter.role != Parameter::Role::table) {
    stack.shape.insert(stack.shape.begin() + (stack.transposed ? 1 : 2), parameter.columns);
  }
  return stack;
}

void check_fit(const StoredModule& row, const Parameter& parameter, const HuggingFaceForm& form) {
  const auto require = [&](bool condition, std::string_view problem) {
    if (condition) return;
    refuse("The table of {}'s names has a row '{}' that does not fit {}: {}.", form.model_type,
           row.path, parameter.name, problem);
  };
  const bool is_fused = row.packing == Packing::per_head || row.packing == Packing::grouped;
  require(row.names.size() == 1 || row.names.size() == parameter.parts.size(),
          fmt::format("it has {} names for {} parts", row.names.size(), parameter.parts.size()));
  require(row.names.size() == 1 || row.packing == Packing::plain,
          "several names need Packing::plain");
  require(!is_fused || (parameter.heads > 0 && parameter.parts.size() == 3),
          "its packing is for a QkvProjection");
  require(row.packing != Packing::one_row || parameter.is_vector(), "its packing is for a vector");
  require(row.packing != Packing::interleaved,
          "its packing is for experts, under one name without #");
  require(row.packing != Packing::per_head || parameter.parts[1].group == 1 ||
              parameter.parts[1].group == parameter.heads,
          "its packing needs one key-value head, or one for each query head");
}

}  // namespace

std::vector<StoredPart> stored_parts(const HuggingFaceForm& form, const Parameter& parameter,
                                     int qkv_groups) {
  StoredModule row = row_for(form, parameter.name);
  if (row.names.empty()) return {};
  if (parameter.experts > 0 && row.names.size() == 1 &&
      row.names[0].find('#') == std::string::npos) {
    return {stored_stack(row.names[0], parameter, row.packing)};
  }
  if (parameter.experts > 0) row.names = for_each_expert(row.names, parameter.experts);
  // A block that takes its keys or values from elsewhere has only the first parts.
  if (parameter.heads > 0 && row.names.size() > parameter.parts.size()) {
    row.names.resize(parameter.parts.size());
  }
  check_fit(row, parameter, form);
  const Range all{0, parameter.output_features()};
  std::vector<StoredPart> parts;
  for (const std::string& name : row.names) {
    const Range features = row.names.size() > 1 ? parameter.parts[parts.size()].features : all;
    parts.push_back(stored_part(name, parameter, row.packing, features, qkv_groups));
  }
  return parts;
}

std::optional<StoredPart> other_stored_form(const HuggingFaceForm& form,
                                            const Parameter& parameter) {
  const StoredModule row = row_for(form, parameter.name);
  if (row.other_name.empty()) return std::nullopt;
  if (parameter.experts > 0) return stored_stack(row.other_name, parameter, Packing::plain);
  return stored_part(row.other_name, parameter, Packing::plain, {0, parameter.output_features()},
                     1);
}

std::optional<std::string> stored_name(const HuggingFaceForm& form, const std::string& parameter) {
  const StoredModule row = row_for(form, parameter);
  return row.names.empty() ? std::nullopt : std::optional(row.names.front());
}

std::string without_prefix(const HuggingFaceForm& form, const std::string& name) {
  return name.starts_with(form.prefix) ? name.substr(form.prefix.size()) : name;
}

std::string multimodal_name(const HuggingFaceForm& form, const std::string& name) {
  if (!name.starts_with(form.prefix)) return name;
  return fmt::format("{}{}{}", form.prefix, text_model_prefix, without_prefix(form, name));
}

bool is_unused(const HuggingFaceForm& form, const std::string& name) {
  return std::ranges::any_of(form.unused, [&](const std::string& start) {
    return name.starts_with(start) || name.starts_with(without_prefix(form, start));
  });
}

std::optional<std::string> landmark_name(const HuggingFaceForm& form) {
  for (const StoredModule& row : form.modules) {
    if (row.names.empty() || row.path.find('*') == std::string::npos) continue;
    std::string name = row.names.front() + (names_a_parameter(row) ? "" : ".weight");
    std::ranges::replace(name, '*', '0');
    return name;
  }
  return stored_name(form, form.embedding + ".weight");
}

std::string block_stem(const HuggingFaceForm& form) {
  for (const StoredModule& row : form.modules) {
    if (row.names.empty() || !row.path.starts_with("blocks.*")) continue;
    const std::string& name = row.names.front();
    return without_prefix(form, name.substr(0, name.find('*')));
  }
  return "";
}

bool has_qkv_groups(const HuggingFaceForm& form) {
  return std::ranges::count(form.modules, Packing::grouped, &StoredModule::packing) > 0;
}

void check_stored_modules(const ModelType& family) {
  for (const StoredModule& row : family.hugging_face.modules) {
    std::vector<std::string> names = row.names;
    if (!row.other_name.empty()) names.push_back(row.other_name);
    for (const std::string& name : names) {
      if (std::ranges::count(name, '*') == std::ranges::count(row.path, '*')) continue;
      refuse("The model '{}' stores '{}' as '{}'. Give both as many stars.", family.name, row.path,
             name);
    }
  }
}

}  // namespace plait
