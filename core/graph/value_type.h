#pragma once

#include <optional>
#include <string_view>

#include "core/dtype.h"

namespace plait {

// What a value has one row for. The graph does not know how many tokens there are.
enum class RowSpace {
  tokens,
  whole_samples,  // The same, with the tokens that other context ranks have.
  micro_batch,    // It has one row.
  parameter,      // It has the rows that its Parameter states.
};

struct ValueType {
  Index features = 0;
  std::optional<DType> element;  // None: the precision of the run.
  RowSpace rows = RowSpace::tokens;
  int chosen = 0;  // Of a router's gates: how many of a token's are not zero.
};

// Something that the host gives a program for each micro-batch. Both sides know it by its name.
struct Input {
  std::string_view name;
  ValueType type;
};

namespace input {

constexpr Input tokens = {"tokens", {1, DType::i32}};
constexpr Input positions = {"positions", {1, DType::i32}};
constexpr Input targets = {"targets", {1, DType::i32}};
// How much each token counts in the loss.
constexpr Input loss_weights = {"loss_weights", {1, DType::f32}};
// Only where samples hold several documents. As in kernel::Visibility.
constexpr Input documents = {"documents", {2, DType::i32, RowSpace::whole_samples}};
// Only where some tokens do not count in the loss. Those that do are numbered in their order: these
// give the token with each number, and the number of each token, or else -1.
constexpr Input counted_tokens = {"counted_tokens", {1, DType::i32}};
constexpr Input counted_numbers = {"counted_numbers", {1, DType::i32}};
// Only with a router: each token's sample within the micro-batch, or -1 for padding.
constexpr Input samples = {"samples", {1, DType::i32}};
// And what a token's term of the balance loss counts: its sample's weight over its length squared.
constexpr Input balance_weights = {"balance_weights", {1, DType::f32}};
// Only with a ChoiceLog. It has a feature for each expert of each router.
constexpr Input choices = {"choices", {0, DType::f32}};
// The step, and the micro-batch's first sample in the global batch.
constexpr Input dropout_origin = {"dropout_origin", {2, DType::i32, RowSpace::micro_batch}};

}  // namespace input

}  // namespace plait
