#pragma once

#include <compare>
#include <cstdint>
#include <functional>
#include <map>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "core/dtype.h"
#include "core/range.h"
#include "plait/model.h"

namespace plait {

// A run of a parameter's output features with a meaning of its own, such as the keys in a QKV.
struct ParameterPart {
  std::string name;  // "q", "k" and "v"; "gate" and "value"; an expert's "3.gate"; or empty.
  Range features;
  Index group = 1;  // As in a HeadPart.
};

// How a program holds a parameter. Those that are held alike can share a bucket.
struct Storage {
  // A program resolves `gradient` to one of the two optimizers that follow it.
  enum class Update { none, gradient, adamw, muon };

  Update update = Update::gradient;
  // Otherwise it stays in the pretrained model, as the base under adapters does.
  bool is_saved = true;
  // Unset: the run's precision. Otherwise fp32, where its operation needs that, or for a frozen
  // matrix nf4, or a 16-bit type that holds its values exactly.
  std::optional<DType> format = {};

  static Storage trained_unless(bool frozen) { return {frozen ? Update::none : Update::gradient}; }
  static Storage in_fp32(bool frozen) {
    return {.update = trained_unless(frozen).update, .format = DType::f32};
  }
  auto operator<=>(const Storage&) const = default;
};

// The matrices in which a model's files hold a parameter: for each, its runs of the parameter's
// rows.
using StoredOrder = std::vector<std::vector<Range>>;

// A weight of the whole, unsplit model. A matrix has a row per output feature; a vector is one row.
struct Parameter {
  enum class Role {
    matrix,
    vector,      // A bias or a gain.
    table,       // It is no layer's matrix: its rows stand for ids, experts or channels.
    experts_up,  // These two have all experts' matrices one below the other.
    experts_down,
  };

  std::string name;  // "blocks.0.mlp.up.weight". A tied weight has its first name only.
  Index rows = 0;
  Index columns = 0;
  Role role = Role::matrix;
  float mean = 0;  // Fresh weights are normal with this mean and deviation.
  float deviation = 0;
  bool uniform = false;  // They are uniform instead, within `deviation` of the mean.
  Storage storage;
  std::vector<ParameterPart> parts;
  int heads = 0;             // Of a HeadProjection.
  int experts = 0;           // Of a stack of them, each of which has its own parts.
  int active_experts = 0;    // Those that one token uses.
  StoredOrder stored_order;  // In nf4, whose runs follow it.

  bool is_vector() const { return role == Role::vector; }
  bool is_frozen() const { return storage.update == Storage::Update::none; }
  bool is_quantized() const { return storage.format == DType::nf4; }
  // The weight of a linear layer or of experts, in one of the model's blocks.
  bool is_block_matrix() const;
  Index size() const { return rows * columns; }
  Index output_features() const { return is_vector() ? columns : rows; }
  Index active_size() const { return experts > 0 ? size() / experts * active_experts : size(); }
  Region whole() const { return {{0, rows}, {0, columns}}; }
  Region region_of(const ParameterPart& part) const {
    return is_vector() ? Region{{0, 1}, part.features} : Region{part.features, {0, columns}};
  }
};

// Names one of a parameter's tensors: its weight, its gradient, or a slot of the optimizer's state.
struct StateKind {
  std::string_view name;  // Checkpoints store a slot under it. It has no '.' or ':'.

  bool operator==(const StateKind&) const = default;

  static const StateKind weight;
  static const StateKind gradient;
};

inline constexpr StateKind StateKind::weight{"weight"};
inline constexpr StateKind StateKind::gradient{"gradient"};

// An element type for each of some parameters, by their names.
using ParameterTypes = std::map<std::string, DType>;

// Whether it belongs to a layer of the objective's own, which no model's folder has.
inline bool is_objective_parameter(std::string_view name) { return name.starts_with("objective."); }

// What a teacher's paths and parameters start with, beside its student.
constexpr std::string_view teacher_prefix = "objective.teacher.";
inline bool is_of_teacher(std::string_view path) { return path.starts_with(teacher_prefix); }

// The distinct parameters of a model, in the order of their first use.
std::vector<Parameter> parameters_of(const Module& model);

// Fills `out` with a region of a parameter, row by row. Fresh weights, pretrained folders and
// checkpoints all take this form, so each rank reads only what it holds, on any layout.
using ParameterReader =
    std::function<void(const Parameter& parameter, const Region& region, std::span<float> out)>;

// Weights that depend on the seed and each element's global place alone.
ParameterReader fresh_weights(std::uint64_t seed);

}  // namespace plait
