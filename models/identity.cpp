#include "models/identity.h"

#include "data/hasher.h"
#include "data/weights/checkpoint_index.h"
#include "data/weights/weight_folder.h"
#include "models/lora/peft_config.h"

namespace plait {
namespace {

void add_samples(Hasher& hash, const StoredTensors& tensors) {
  constexpr Index runs = 16;
  constexpr Index run_values = 256;
  for (const auto& [name, tensor] : tensors) {
    hash.add_array(name);
    hash.add_array(tensor.shape);
    if (!tensor.type || tensor.shape.empty() || element_count(tensor.shape) == 0) continue;
    StoredTensor matrix = tensor;
    while (matrix.shape.size() > 2) matrix = matrix.at(0);
    const Index rows = matrix.shape.size() == 2 ? matrix.shape[0] : 1;
    std::vector<float> values(std::min(run_values, matrix.shape.back()));
    for (Index row = rows - 1; row >= 0; row -= divide_up(rows, runs)) {
      matrix.read({{row, row + 1}, {0, std::ssize(values)}}, values);
      hash.add_array(values);
    }
  }
}

}  // namespace

std::uint64_t identity_of(const std::filesystem::path& folder) {
  Hasher hash;
  const bool has_weights = has_weight_files(folder);
  if (has_weights) add_samples(hash, open_weight_folder(folder));
  if (is_peft_folder(folder)) {
    add_samples(hash, open_peft_tensors(folder));
  } else if (!has_weights) {
    const std::optional<std::filesystem::path> checkpoint = find_checkpoint(folder);
    if (!checkpoint) refuse("{}: holds no model. Check the path.", folder.string());
    const InputFile index(*checkpoint / checkpoint_index_name);
    hash.add_array(index.read(0, index.size()));
  }
  return hash.value() | 1;
}

}  // namespace plait
