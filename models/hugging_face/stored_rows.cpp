#include "models/hugging_face/stored_rows.h"

namespace plait {

void StoredRows::add(const std::string& parameter, const StoredTensor& tensor,
                     const std::vector<StoredRun>& runs) {
  for (const StoredRun& run : runs) sources_[parameter].emplace_back(tensor, run);
}

void StoredRows::read(const Parameter& parameter, const Region& region,
                      std::span<float> out) const {
  const Range wanted = parameter.is_vector ? region.columns : region.rows;
  const Index per_feature = parameter.is_vector ? 1 : region.columns.size();
  for (const auto& [tensor, run] : sources_.at(parameter.name)) {
    const Range features = intersect(run.features, wanted);
    if (features.empty()) continue;
    const Range stored = features.shifted(run.stored_begin - run.features.begin);
    tensor.read(
        parameter.is_vector ? Region{{0, 1}, stored} : Region{stored, region.columns},
        out.subspan((features.begin - wanted.begin) * per_feature, features.size() * per_feature));
  }
}

}  // namespace plait
