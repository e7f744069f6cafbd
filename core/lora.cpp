#include "core/lora.h"

#include <algorithm>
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
  Parameter a{.name = adapter.a_name(),
              .columns = weight.columns,
              .deviation = static_cast<float>(1 / std::sqrt(weight.columns)),
              .uniform = true,
              .experts = weight.experts,
              .active_experts = weight.active_experts};
  for (int expert = 0; expert < std::max(1, weight.experts); ++expert, a.rows += rank) {
    a.parts.push_back({weight.experts > 0 ? std::to_string(expert) : "", {a.rows, a.rows + rank}});
  }
  return a;
}

Parameter b_of(const Adapter& adapter, const Parameter& weight, int rank) {
  Parameter b{.name = adapter.b_name(),
              .rows = adapter.features.size(),
              .columns = rank,
              .experts = weight.experts,
              .active_experts = weight.active_experts};
  for (const auto& [name, features, group] : weight.parts) {
    if (!adapter.features.contains(features.begin)) continue;
    b.parts.push_back({name, features.shifted(-adapter.features.begin), group});
  }
  return b;
}

}  // namespace plait
