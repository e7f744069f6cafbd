#include <algorithm>
#include <array>
#include <cmath>
#include <string>
#include <string_view>

#include <fmt/format.h>

#include "kernels/check/builder.h"

namespace plait::check {
namespace {

using namespace kernel;

constexpr float low_cap = 1.5F;  // So that scores reach the flat part of the tanh.

// One way to attend, which the flash and the textbook kernels are both tried on. Words in its name
// turn options on, except the window and dropout, which only the fields set.
struct Setting {
  std::string name;
  HeadLayout layout;
  int window = 0;
  float dropout = 0;

  bool has(std::string_view word) const { return name.find(word) != name.npos; }
  Setting with(std::string_view word) const {
    return {fmt::format("{},{}", name, word), layout, window, dropout};
  }
  bool is_decoding() const { return has("decode") || has("prefill"); }
  bool is_large() const { return has("long") || has("tiles"); }
  // Of the queries' and keys' features.
  double spread() const { return name.starts_with("mask") ? 0 : has("steep") ? 7 : 2; }
};

HeadLayout heads(int samples, int sequence, int count, int size, int first = 0, int group = 1,
                 int value_size = 0) {
  return {samples, sequence, sequence, count,
          size,    first,    group,    value_size > 0 ? value_size : size};
}

std::vector<Setting> settings(const CaseBuilder& b) {
  const int size = b.width(21), small = b.width(7);
  const int sequence = b.width(37);
  std::vector<Setting> all = {
      {"causal", heads(2, sequence, 2, size)},
      {"one_token", heads(2, 1, 2, size)},
      {"dropout", heads(2, b.width(75), 2, small), 0, 0.25F},
      {"window", heads(1, b.width(147), 1, size), 19},
      {"unequal_groups,window,dropout", heads(2, sequence, 4, size, 2, 3), 11, 0.1F},
      {"multi_query", heads(1, sequence, 3, size, 3, 6)},
      {"explicit_mask,window,dropout", heads(2, b.width(83), 1, size), 13, 0.1F},
      {"fast_exponential", heads(1, sequence, 2, size)},
      {"steep", heads(1, b.width(83), 1, size)},
      {"decode", {3, 1, b.width(155), 4, size, 2, 3}},
      {"decode,window", {3, 2, b.width(155), 2, 64}, 9},
      {"prefill", {2, 35, b.width(91), 2, size, 0, 2}},
      {"prefill,explicit_mask", {2, 5, b.width(45), 2, size}, 7},
      {"bidirectional", heads(2, sequence, 2, size)},
      {"bidirectional,three_tokens", heads(2, 3, 2, size)},
      {"bidirectional,unequal_groups,dropout", heads(2, b.width(75), 4, small, 2, 3), 0, 0.25F},
      {"bidirectional,explicit_mask,dropout", heads(2, b.width(83), 1, size), 0, 0.1F},
      {"documents,unequal_groups,dropout", heads(2, b.width(75), 4, small, 2, 3), 0, 0.1F},
      {"documents,window", heads(2, b.width(83), 1, size), 13},
      {"documents,explicit_mask", heads(2, sequence, 1, size)},
      {"documents,bidirectional", heads(2, b.width(75), 1, size), 0, 0.1F},
      {"sinks,window", heads(2, sequence, 4, size, 0, 2), 11},
      {"soft_cap,dropout", heads(2, sequence, 2, size), 0, 0.1F},
      {"soft_cap,sinks,explicit_mask", heads(1, sequence, 2, size), 13},
      {"narrow_values", heads(2, sequence, 4, size, 2, 3, small), 11, 0.1F},
      {"wide_values,sinks,documents", heads(2, sequence, 2, size, 0, 2, b.width(75))},
      {"decode,soft_cap,sinks,wide_values", {3, 1, b.width(155), 4, size, 2, 3, b.width(43)}},
      {"decode,latent", {2, 1, b.width(45), 3, b.width(571), 3, 8, b.width(507)}},
      {"prefill,soft_cap,sinks,narrow_values", {2, 35, b.width(91), 2, size, 0, 2, small}},
      {"size_64", heads(1, b.width(131), 1, 64)},
      {"size_80", heads(1, b.width(35), 1, 80)},
      {"size_128", heads(1, b.width(35), 1, 128)},
      {"size_256", heads(1, b.width(35), 1, 256)},
  };
  const auto add = [&](std::initializer_list<Setting> more) { all.insert(all.end(), more); };
  if (b.storage() == Storage::strided) {
    add({{"long", heads(1, 601, 1, 12), 0, 0.1F},
         {"long,window", heads(1, 601, 2, 5, 0, 2), 290},
         {"long,unequal_groups", heads(3, 203, 5, 5, 2, 3), 0, 0.1F},
         {"long,explicit_mask", heads(2, 211, 1, 5), 150, 0.1F},
         {"long,bidirectional", heads(2, 331, 2, 5, 0, 2), 0, 0.1F},
         {"long,documents", heads(2, 451, 2, 5, 0, 2), 0, 0.1F},
         {"long,documents,bidirectional", heads(2, 451, 1, 5)},
         {"long,soft_cap,sinks,wide_values", heads(2, 331, 2, 5, 0, 2, 19), 0, 0.1F},
         {"long,prefill", {2, 139, 403, 2, 5}}});
  }
  // Odd lengths over several of a tensor core's tiles, for each width that it pads heads to.
  if (b.storage() == Storage::round && b.type() == DType::bf16) {
    add({{"tiles_64", heads(1, 267, 3, 24, 1, 2), 141, 0.1F},
         {"tiles_64,no_dropout", heads(2, 139, 2, 16, 0, 2), 70},
         {"tiles_128", heads(1, 141, 2, 72, 0, 2), 99, 0.1F},
         {"tiles_256", heads(1, 77, 2, 136, 0, 2), 50, 0.1F},
         {"tiles_64,bidirectional", heads(1, 267, 3, 24, 1, 2), 0, 0.1F},
         {"tiles_64,bidirectional,no_dropout", heads(2, 139, 2, 16, 0, 2)},
         {"tiles_64,bidirectional,whole_tiles", heads(2, 128, 1, 64)},
         {"tiles_128,bidirectional", heads(1, 141, 2, 72, 0, 2), 0, 0.1F},
         {"tiles_256,bidirectional", heads(1, 77, 2, 136, 0, 2), 0, 0.1F},
         {"tiles_64,documents", heads(2, 331, 2, 16, 0, 2), 0, 0.1F},
         {"tiles_128,documents,window", heads(2, 203, 1, 72), 70},
         {"tiles_128,documents,dropout", heads(1, 391, 2, 128, 0, 2), 0, 0.1F},
         {"tiles_64,many_heads", heads(3, 131, 3, 8, 1, 2)},
         {"tiles_256,documents", heads(2, 77, 1, 136)},
         {"tiles_64,documents,bidirectional", heads(2, 331, 1, 16), 0, 0.1F},
         {"tiles_64,sinks", heads(1, 267, 2, 64, 0, 2), 128},
         {"tiles_128,soft_cap", heads(1, 141, 2, 128, 0, 2), 99, 0.1F},
         {"tiles_256,soft_cap", heads(1, 77, 2, 256, 0, 2), 50},
         {"tiles_256,narrow_values", heads(1, 77, 2, 192, 0, 1, 128)},
         {"tiles,prefill", {2, 131, 300, 1, 16}, 90},
         {"tiles,decode", {2, 1, 700, 2, 256, 0, 2}}});
  }
  return all;
}

Index tokens(const HeadLayout& layout) { return Index{layout.samples} * layout.queries; }

Tensor per_query(CaseBuilder& b, const HeadLayout& layout, const CaseBuilder::Values& values = {}) {
  return b.matrix(b.type(), tokens(layout), layout.heads * layout.head_size, values);
}

Tensor per_key(CaseBuilder& b, const HeadLayout& layout, const CaseBuilder::Values& values = {}) {
  return b.matrix(b.type(), layout.samples * layout.keys,
                  layout.key_value_heads() * layout.head_size, values);
}

Tensor per_score(CaseBuilder& b, const HeadLayout& layout, DType type,
                 const CaseBuilder::Values& values = {}) {
  return b.contiguous(type, tokens(layout) * layout.heads, layout.keys, values);
}

Tensor log_sum_exp_of(CaseBuilder& b, const HeadLayout& layout) {
  return b.contiguous(DType::f32, layout.samples * layout.heads, layout.queries);
}

// The first sample has a long document and then short ones, of which one is a single token. The
// others start with the short ones.
Tensor documents_of(CaseBuilder& b, const HeadLayout& layout) {
  const Index n = layout.queries;
  return b.contiguous(DType::i32, tokens(layout), 2, [=](Index r, Index end) {
    const auto bounds = r < n ? std::array{Index{0}, 2 * n / 3, 2 * n / 3 + 1, n - 5, n}
                              : std::array{Index{0}, Index{1}, Index{16}, n / 2, n};
    return std::ranges::upper_bound(bounds, r % n)[end - 1];
  });
}

Visibility visibility_of(CaseBuilder& b, const Setting& s) {
  if (!s.is_decoding()) {
    return {.window = s.window,
            .causal = !s.has("bidirectional"),
            .documents = s.has("documents") ? documents_of(b, s.layout) : Tensor{}};
  }
  // The first sample starts at position 0, and the last one fills the cache.
  const auto position = [&l = s.layout](Index r) {
    return r / l.queries * (l.keys - l.queries) / (l.samples - 1) + r % l.queries;
  };
  return {b.ids(tokens(s.layout), position), s.window};
}

BuildMask mask_of(CaseBuilder& b, const Setting& s, const Visibility& visibility) {
  const Index rows = s.is_decoding() || s.has("documents") ? tokens(s.layout) : s.layout.queries;
  return {visibility, b.matrix(DType::f32, rows, s.layout.keys)};
}

SoftmaxOptions softmax_options_of(CaseBuilder& b, const Setting& s) {
  SoftmaxOptions options{.scale = 1 / std::sqrt(static_cast<float>(s.layout.head_size)),
                         .visibility = visibility_of(b, s),
                         .fast_exponential = s.has("fast_exponential"),
                         .dropout = b.dropout(s.dropout),
                         .first_dropout_head = 7,
                         .soft_cap = s.has("soft_cap") ? low_cap : 0};
  if (s.has("sinks")) options.sinks = b.input(tokens(s.layout), s.layout.heads, /*radius=*/6);
  if (s.has("explicit_mask")) {
    const BuildMask mask = mask_of(b, s, options.visibility);
    b.run_before(mask);
    options.explicit_mask = mask.out;
  }
  return options;
}

DrawDropout draw_of(CaseBuilder& b, const HeadLayout& layout,
                    const SoftmaxOptions& softmax_options) {
  DrawDropout k{layout, softmax_options};
  k.out = b.aligned(DType::i32, layout.samples * layout.heads, 8 * k.tiles().count());
  return k;
}

FlashAttention flash_of(CaseBuilder& b, const Setting& s, const CaseBuilder::Values& values) {
  const HeadLayout& layout = s.layout;
  SoftmaxOptions softmax_options = softmax_options_of(b, s);
  if (s.has("drawn")) {
    const DrawDropout draw = draw_of(b, layout, softmax_options);
    b.run_before(draw);
    softmax_options.drawn_dropout = draw.out;
  }
  return {layout,
          softmax_options,
          per_query(b, layout, b.uniform(s.spread())),
          per_key(b, layout, b.uniform(s.spread())),
          per_key(b, layout.of_values(), values),
          per_query(b, layout.of_values()),
          log_sum_exp_of(b, layout)};
}

FlashAttentionBackward backward_of(CaseBuilder& b, const FlashAttention& forward,
                                   const CaseBuilder::Values& gradients,
                                   bool by_query_head = false) {
  const HeadLayout layout = by_query_head ? forward.layout.ungrouped() : forward.layout;
  b.run_before(forward);
  return {forward,
          per_query(b, layout.of_values(), gradients),
          per_query(b, layout),
          per_key(b, layout),
          per_key(b, layout.of_values()),
          by_query_head};
}

void finish(KernelCase& added, const Setting& s) {
  // An error in each exponential shows in a weight's numerator and in its denominator.
  if (s.has("fast_exponential")) added.tolerance += 2 * 2e-4;
  added.large = s.is_large();
}

void add_flash(CaseBuilder& b, const Setting& s) {
  if (s.has("drawn")) b.add(s.name, draw_of(b, s.layout, softmax_options_of(b, s))).tolerance = 0;
  finish(b.add_rounding(s.name, flash_of(b, s, b.uniform())), s);
  // With one key, the gradients of queries and keys are only rounding errors.
  if (s.is_decoding() || s.layout.keys == 1) return;
  finish(b.add_rounding(s.name, backward_of(b, flash_of(b, s, b.uniform()), b.uniform())), s);
  if (s.layout.group == 1 || s.has("drawn")) return;
  const FlashAttentionBackward apart =
      backward_of(b, flash_of(b, s, b.uniform()), b.uniform(), /*by_query_head=*/true);
  finish(b.add_rounding(fmt::format("by_query_head,{}", s.name), apart), s);
}

// With one-hot values the output is the weights themselves, so each bit of the mask shows.
// With one-hot output gradients, the values' gradient is their transpose.
void add_flash_masks(CaseBuilder& b, const Setting& s) {
  const int sequence = s.layout.keys;
  const auto one_hot = [=](Index r, Index c) { return r % sequence == c % 64 ? 1 : 0; };
  b.add_rounding(s.name, flash_of(b, s, one_hot)).exact_zeros = true;
  b.add_rounding(s.name, backward_of(b, flash_of(b, s, one_hot), one_hot)).exact_zeros = true;
}

Softmax softmax_of(CaseBuilder& b, const Setting& s) {
  return {s.layout,
          softmax_options_of(b, s),
          per_score(b, s.layout, DType::f32, b.uniform(3 * s.spread() * s.spread())),
          per_score(b, s.layout, b.type()),
          s.dropout > 0 ? per_score(b, s.layout, b.type()) : Tensor{},
          s.has("sinks") ? log_sum_exp_of(b, s.layout) : Tensor{}};
}

void add_softmax(CaseBuilder& b, const Setting& s) {
  KernelCase& added = b.add(s.name, softmax_of(b, s));
  added.exact_zeros = true;
  finish(added, s);
  if (s.has("explicit_mask")) b.add(s.name, mask_of(b, s, visibility_of(b, s))).tolerance = 0;
  if (s.is_decoding()) return;
  const Softmax forward = softmax_of(b, s);
  b.run_before(forward);
  b.add(s.name, SoftmaxBackward{s.layout, forward.softmax_options, forward.probabilities,
                                per_score(b, s.layout, DType::f32, b.uniform()),
                                per_score(b, s.layout, b.type()),
                                s.has("soft_cap") ? forward.scores : Tensor{}});
}

void add_sink_backward(CaseBuilder& b, const Setting& s) {
  const FlashAttention forward = flash_of(b, s, b.uniform());
  b.run_before(forward);
  b.add(s.name, SinkBackward{s.layout, forward.softmax_options.sinks, forward.log_sum_exp,
                             forward.out, per_query(b, s.layout.of_values(), b.uniform()),
                             b.output(tokens(s.layout), s.layout.heads)})
      .large = s.is_large();
}

void add_head_products(CaseBuilder& b, const char* name, const HeadLayout& layout) {
  using Into = HeadProduct::Into;
  const auto random = b.uniform();
  b.add(fmt::format("scores,{}", name),
        HeadProduct{Into::scores, layout, per_query(b, layout, random), per_key(b, layout, random),
                    per_score(b, layout, DType::f32)});
  b.add(fmt::format("per_query,{}", name),
        HeadProduct{Into::per_query, layout, per_query(b, layout), per_key(b, layout, random),
                    per_score(b, layout, b.type(), random)});
  // A device may add up a group's heads in the output's type.
  b.add_rounding(fmt::format("per_key,{}", name),
                 HeadProduct{Into::per_key, layout, per_query(b, layout, random),
                             per_key(b, layout), per_score(b, layout, b.type(), random)});
}

}  // namespace

void add_attention_cases(CaseBuilder& b) {
  for (const Setting& setting : settings(b)) {
    add_flash(b, setting);
    if (setting.dropout > 0 && !setting.has("bidirectional") && b.storage() == Storage::round) {
      add_flash(b, setting.with("drawn"));
    }
    if (!setting.is_large() && !setting.has("size_")) add_softmax(b, setting);
    if (setting.has("sinks") && !setting.is_decoding()) add_sink_backward(b, setting);
  }
  const Setting mask = {"mask", heads(2, b.width(61), 2, 64), 0, 0.4F};
  for (const Setting& s : {mask, mask.with("drawn"), mask.with("bidirectional")})
    add_flash_masks(b, s);
  add_head_products(b, "equal_heads", heads(2, b.width(37), 2, b.width(21)));
  add_head_products(b, "unequal_groups", heads(2, b.width(37), 4, b.width(21), 2, 3));
  add_head_products(b, "many_heads", heads(2, b.width(5), 3, b.width(7)));
  add_head_products(b, "decode", {3, 1, b.width(45), 2, b.width(21), 0, 2});
  const int width = b.width(43);
  const Tensor positions = b.ids(6, [](Index r) { return r / 2 * 4 + r % 2; });
  b.add("rows", StoreCache{3, b.input(6, width), positions, b.input(30, width)}).tolerance = 0;
}

}  // namespace plait::check
