#include "core/lora.h"

#include <cmath>

namespace plait {

Parameter AddedRows::parameter() const {
  return {.name = table.name.substr(0, table.name.rfind('.')) + ".added_rows",
          .rows = rows.size(),
          .columns = table.columns,
          .role = Parameter::Role::table,
          .parts = {{"", {0, rows.size()}}}};
}

bool is_adapter_parameter(const std::string& name) {
  return name.ends_with(".added_rows") || (name.find(".lora.") != std::string::npos &&
                                           (name.ends_with(".a") || name.ends_with(".b")));
}

Parameter a_of(const Adapter& adapter, const Parameter& weight, int rank) {
  return {.name = adapter.a_name(),
          .rows = rank,
          .columns = weight.columns,
          .deviation = static_cast<float>(1 / std::sqrt(weight.columns)),
          .uniform = true,
          .parts = {{"", {0, rank}}}};
}

Parameter b_of(const Adapter& adapter, const Parameter& weight, int rank) {
  Parameter b{.name = adapter.b_name(), .rows = adapter.features.size(), .columns = rank};
  for (const auto& [name, features] : weight.parts) {
    if (!adapter.features.contains(features.begin)) continue;
    b.parts.push_back({name, features.shifted(-adapter.features.begin)});
  }
  return b;
}

}  // namespace plait
