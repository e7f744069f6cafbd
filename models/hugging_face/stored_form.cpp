#include "models/hugging_face/stored_form.h"

#include <algorithm>
#include <set>

#include "core/error.h"
#include "data/weights/weight_folder.h"

namespace plait {
namespace {

// PyTorch can put these around any module, and so anywhere in a name.
std::string without_torch_wrappers(std::string name) {
  for (const std::string_view wrapper :
       {"_orig_mod.", "_fsdp_wrapped_module.", "_checkpoint_wrapped_module."}) {
    for (std::size_t at = 0; (at = name.find(wrapper, at)) != std::string::npos;) {
      name.erase(at, wrapper.size());
    }
  }
  return name;
}

// What stands before `ending` in `name`, if that ends in whole parts of a path.
std::optional<std::string_view> before(std::string_view name, std::string_view ending) {
  if (!name.ends_with(ending)) return std::nullopt;
  name.remove_suffix(ending.size());
  return name.empty() || name.ends_with('.') ? std::optional(name) : std::nullopt;
}

// Any other wrapper is known by what it puts before a tensor that every model has.
std::string wrapper_prefix(const StoredTensors& tensors, const HuggingFaceForm& names,
                           const std::filesystem::path& folder) {
  const std::optional<std::string> full_landmark = landmark_name(names);
  if (!full_landmark) return "";
  const std::string landmark = without_prefix(names, *full_landmark);
  std::set<std::string_view> prefixes;
  for (const auto& [name, tensor] : tensors) {
    if (is_unused(names, name)) continue;
    if (const std::optional<std::string_view> start = before(name, landmark)) {
      prefixes.insert(before(*start, names.prefix).value_or(*start));
    }
  }
  if (prefixes.empty() || prefixes.contains("")) return "";
  if (prefixes.size() > 1) {
    refuse("{}: holds one model under '{:.80}' and another under '{:.80}'. Save just one of them.",
           folder.string(), *prefixes.begin(), *prefixes.rbegin());
  }
  return std::string(*prefixes.begin());
}

}  // namespace

bool have_equal_values(const StoredTensor& first, const StoredTensor& second) {
  if (first.file == second.file && first.offset == second.offset && !first.dequantize) return true;
  if (first.shape != second.shape || first.shape.size() != 2 || !first.type || !second.type) {
    return false;
  }
  const Index rows = first.shape[0];
  const Index columns = first.shape[1];
  const Index step = divide_up(Index{1} << 18, std::max<Index>(1, columns));
  std::vector<float> firsts;
  std::vector<float> seconds;
  for (Index row = 0; row < rows; row += step) {
    const Region region{{row, std::min(row + step, rows)}, {0, columns}};
    firsts.resize(region.size());
    seconds.resize(region.size());
    first.read(region, firsts);
    second.read(region, seconds);
    if (firsts != seconds) return false;
  }
  return true;
}

UnwrappedTensors open_unwrapped(const std::filesystem::path& folder, const HuggingFaceForm& names) {
  StoredTensors stored;
  for (auto& [name, tensor] : open_weight_folder(folder)) {
    if (!stored.emplace(without_torch_wrappers(name), std::move(tensor)).second) {
      refuse("{}: holds {:.200} twice, once in a wrapper. Save just one model.", folder.string(),
             without_torch_wrappers(name));
    }
  }
  UnwrappedTensors unwrapped{.prefix = wrapper_prefix(stored, names, folder)};
  const std::string& prefix = unwrapped.prefix;
  for (auto& [name, tensor] : stored) {
    // Under PEFT's prefix lie the weights from before the training.
    if (!prefix.empty() && name.find(".lora_A.") != std::string::npos) {
      refuse("{}: holds an adapter, such as {:.200}. Save the model after merge_and_unload().",
             folder.string(), name);
    }
    if (name.starts_with(prefix)) {
      unwrapped.tensors.insert_or_assign(name.substr(prefix.size()), std::move(tensor));
    } else {
      unwrapped.tensors.emplace(name, std::move(tensor));
    }
  }
  return unwrapped;
}

bool has_own_head(const StoredTensors& tensors, const HuggingFaceForm& names) {
  const auto find_weight = [&](const std::string& module) {
    const std::optional<std::string> name = stored_name(names, module + ".weight");
    if (!name) return tensors.end();
    return tensors.find(tensors.contains(*name) ? *name : without_prefix(names, *name));
  };
  const auto embedding = find_weight(names.embedding);
  const auto head = find_weight(names.head);
  if (embedding == tensors.end() || head == tensors.end()) return false;
  const StoredTensor& first = embedding->second;
  const StoredTensor& second = head->second;
  // Loading then says what is wrong with a head of another shape or type.
  if (first.shape != second.shape || !first.type || !second.type) return true;
  return first.shape.size() == 2 && first.shape[1] > 0 && !have_equal_values(first, second);
}

void StoredRows::add(const std::string& parameter, const StoredTensor& tensor,
                     const std::vector<StoredRun>& runs) {
  for (const StoredRun& run : runs) sources_[parameter].emplace_back(tensor, run);
}

void StoredRows::add(const Parameter& parameter, const StoredTensor& tensor,
                     const StoredPart& part) {
  const auto by_feature = [&](const StoredTensor& matrix) {
    return part.transposed ? matrix.transposed() : matrix;
  };
  if (!part.is_stack) {
    StoredTensor matrix = by_feature(tensor);
    if (matrix.shape.size() == 3) {
      matrix.shape.erase(matrix.shape.begin() + 1);
      matrix.strides.erase(matrix.strides.begin() + 1);
    }
    return add(parameter.name, matrix, part.runs);
  }
  const Index each = std::ssize(parameter.parts) / parameter.experts;
  for (Index index = 0; index < std::ssize(parameter.parts); ++index) {
    const Range features = parameter.parts[index].features;
    StoredTensor own = by_feature(tensor.at(index / each));
    own.shape.resize(2, 1);
    own.strides.resize(2, 1);
    if (part.transposed) own = own.rows_from(index % each, each);
    add(parameter.name, own, {{features, part.transposed ? 0 : index % each * features.size()}});
  }
}

void StoredRows::read(const Parameter& parameter, const Region& region,
                      std::span<float> out) const {
  const Range wanted = parameter.is_vector() ? region.columns : region.rows;
  const Index per_feature = parameter.is_vector() ? 1 : region.columns.size();
  for (const auto& [tensor, run] : sources_.at(parameter.name)) {
    const Range features = intersect(run.features, wanted);
    if (features.empty()) continue;
    const Range stored = features.shifted(run.stored_begin - run.features.begin);
    tensor.read(
        parameter.is_vector() ? Region{{0, 1}, stored} : Region{stored, region.columns},
        out.subspan((features.begin - wanted.begin) * per_feature, features.size() * per_feature));
  }
}

}  // namespace plait
