#pragma once

#include <optional>
#include <string_view>

#include "core/dtype.h"

namespace plait {

// What a value has one row for. The graph does not know how many tokens there are.
enum class RowSpace {
  tokens,
  whole_samples,  // The same, with the tokens that other context ranks have.
  records,        // A record's row is where its first token lies in the whole samples.
  samples,
  micro_batch,  // It has one row.
  parameter,    // It has the rows that its Parameter states.
};

struct ValueType {
  Index features = 0;
  std::optional<DType> element;  // None: the precision of the run.
  RowSpace rows = RowSpace::tokens;
  int chosen = 0;  // Of a router's gates: how many of a token's are not zero.
};

// Something that the host gives a program for each micro-batch. The operations that read it declare
// it, and the Feeder knows it by its name.
struct Input {
  std::string_view name;
  ValueType type;
  int shift = 0;   // Each token gets the value of the one so many places later in its document.
  int number = 0;  // Where a graph has several of one name.

  bool operator==(const Input& other) const {
    return name == other.name && shift == other.shift && number == other.number;
  }
};

namespace input {

constexpr Input tokens = {"tokens", {1, DType::i32}};
constexpr Input positions = {"positions", {1, DType::i32}};
constexpr Input targets = {"targets", {1, DType::i32}};
// These three are as in a Prediction.
constexpr Input loss_mask = {"loss_mask", {1, DType::f32}};
constexpr Input last_tokens = {"last_tokens", {1, DType::f32}};
constexpr Input preferences = {"preferences", {1, DType::f32}};
// [rows, 1]: each row's weight in a mean over the global batch's tokens in the loss mask, over its
// records, and over its samples' pairs of tokens.
constexpr Input loss_weights = {"loss_weights", {1, DType::f32}};
constexpr Input record_weights = {"record_weights", {1, DType::f32, RowSpace::records}};
constexpr Input pair_weights = {"pair_weights", {1, DType::f32}};
// The row of each token's record, and of its sample, or -1 for padding.
constexpr Input records = {"records", {1, DType::i32}};
constexpr Input samples = {"samples", {1, DType::i32}};
// Only where samples hold several documents. As in kernel::Visibility.
constexpr Input documents = {"documents", {2, DType::i32, RowSpace::whole_samples}};
// Only where a pair's answers share their prompt: see core/ops/shared_prompts.cpp. The documents of
// the second pass, and for each row of a gather the row that it takes, or -1 for zeros.
constexpr Input second_documents = {"second_documents", documents.type};
constexpr ValueType row_indices = {1, DType::i32, RowSpace::whole_samples};
constexpr Input to_second_pass = {"to_second_pass", row_indices};
constexpr Input from_second_pass = {"from_second_pass", row_indices};
constexpr Input chosen_rows = {"chosen_rows", row_indices};
constexpr Input rejected_rows = {"rejected_rows", row_indices};
// Only with a loss mask. [tokens, 1] each: the indices that gather the tokens in the mask, in their
// order, and the inverse, which is -1 for the other tokens.
constexpr Input counted_tokens = {"counted_tokens", {1, DType::i32}};
constexpr Input counted_numbers = {"counted_numbers", {1, DType::i32}};
// Only when a model with a recurrent state decodes. As in kernel::Sequences.
constexpr Input recurrent_positions = {"recurrent_positions", {1, DType::i32}};
// Only with a ChoiceLog. It has a feature for each expert of each router.
constexpr Input choices = {"choices", {0, DType::f32}};
// What each of Graph::referenced is under the reference.
constexpr Input reference = {"reference", {1, DType::f32, RowSpace::records}};
// The program writes these, for the host to read: one for each of Graph::scores, in its shape.
constexpr Input scores = {"scores", {0, DType::f32}};
// The step, and the micro-batch's first sample in the global batch.
constexpr Input dropout_origin = {"dropout_origin", {2, DType::i32, RowSpace::micro_batch}};

}  // namespace input

}  // namespace plait
