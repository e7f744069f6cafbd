#include <algorithm>
#include <array>
#include <cmath>

#include <fmt/core.h>

#include "kernels/check/builder.h"

namespace plait::check {
namespace {

using namespace kernel;

// One way to attend, which the flash and the textbook kernels are both tried on.
struct Setting {
  const char* name;
  HeadLayout layout;
  int window = 0;
  float dropout = 0;
  bool explicit_mask = false;
  bool fast_exponential = false;
  bool decoding = false;
  double spread = 2;  // Of the queries' and keys' features.
  bool flash_only = false;
  bool large = false;
  bool drawn = false;  // Flash attention is given its dropout mask.
  bool causal = true;
  bool documents = false;
  float soft_cap = 0;
  bool sinks = false;
};

HeadLayout heads(int samples, int sequence, int count, int size, int first = 0, int group = 1) {
  return {samples, sequence, sequence, count, size, first, group};
}

Setting bidirectional(Setting s) {
  s.causal = false;
  return s;
}

Setting packed(Setting s) {
  s.documents = true;
  return s;
}

Setting capped(Setting s) {
  s.soft_cap = 1.5F;  // Low enough that the scores reach the flat part of the tanh.
  return s;
}

Setting with_sinks(Setting s) {
  s.sinks = true;
  return s;
}

Setting with_values_of(int size, Setting s) {
  s.layout.value_size = size;
  return s;
}

std::vector<Setting> settings(const CaseBuilder& b) {
  const int size = b.width(21);
  const int sequence = b.width(37);
  std::vector<Setting> all = {
      {"causal", heads(2, sequence, 2, size)},
      {"one_token", heads(2, 1, 2, size)},
      {"dropout", heads(2, b.width(75), 2, b.width(7)), 0, 0.25F},
      {.name = "window", .layout = heads(1, b.width(147), 1, size), .window = 19},
      {"unequal_groups,window,dropout", heads(2, sequence, 4, size, 2, 3), 11, 0.1F},
      {"multi_query", heads(1, sequence, 3, size, 3, 6)},
      {"explicit_mask,window,dropout", heads(2, b.width(83), 1, size), 13, 0.1F, true},
      {.name = "fast_exponential", .layout = heads(1, sequence, 2, size), .fast_exponential = true},
      {.name = "steep", .layout = heads(1, b.width(83), 1, size), .spread = 7},
      {.name = "decode", .layout = {3, 1, b.width(155), 4, size, 2, 3}, .decoding = true},
      {.name = "decode,window",
       .layout = {3, 2, b.width(155), 2, 64},
       .window = 9,
       .decoding = true},
      {.name = "prefill", .layout = {2, 35, b.width(91), 2, size, 0, 2}, .decoding = true},
      {.name = "prefill,explicit_mask",
       .layout = {2, 5, b.width(45), 2, size},
       .window = 7,
       .explicit_mask = true,
       .decoding = true},
      bidirectional({"bidirectional", heads(2, sequence, 2, size)}),
      bidirectional({"bidirectional,three_tokens", heads(2, 3, 2, size)}),
      bidirectional({"bidirectional,unequal_groups,dropout",
                     heads(2, b.width(75), 4, b.width(7), 2, 3), 0, 0.25F}),
      bidirectional(
          {"bidirectional,explicit_mask,dropout", heads(2, b.width(83), 1, size), 0, 0.1F, true}),
      packed({"documents,unequal_groups,dropout", heads(2, b.width(75), 4, b.width(7), 2, 3), 0,
              0.1F}),
      packed({"documents,window", heads(2, b.width(83), 1, size), 13}),
      packed({"documents,explicit_mask", heads(2, sequence, 1, size), 0, 0, true}),
      packed(bidirectional({"documents,bidirectional", heads(2, b.width(75), 1, size), 0, 0.1F})),
      with_sinks({"sinks,window", heads(2, sequence, 4, size, 0, 2), 11}),
      capped({"soft_cap,dropout", heads(2, sequence, 2, size), 0, 0.1F}),
      capped(
          with_sinks({"soft_cap,sinks,explicit_mask", heads(1, sequence, 2, size), 13, 0, true})),
      with_values_of(b.width(7), {"narrow_values", heads(2, sequence, 4, size, 2, 3), 11, 0.1F}),
      with_values_of(b.width(75), with_sinks(packed({"wide_values,sinks,documents",
                                                     heads(2, sequence, 2, size, 0, 2)}))),
      with_values_of(b.width(43), capped(with_sinks({.name = "decode,soft_cap,sinks,wide_values",
                                                     .layout = {3, 1, b.width(155), 4, size, 2, 3},
                                                     .decoding = true}))),
      with_values_of(b.width(7), capped(with_sinks({.name = "prefill,soft_cap,sinks,narrow_values",
                                                    .layout = {2, 35, b.width(91), 2, size, 0, 2},
                                                    .decoding = true}))),
  };
  for (const auto& [name, head_size] :
       {std::pair{"size_64", 64}, {"size_80", 80}, {"size_128", 128}, {"size_256", 256}}) {
    const int length = b.width(head_size == 64 ? 131 : 35);
    all.push_back({.name = name, .layout = heads(1, length, 1, head_size), .flash_only = true});
  }
  const auto add_large = [&](const std::vector<Setting>& large) {
    for (Setting setting : large) {
      setting.flash_only = setting.large = true;
      all.push_back(setting);
    }
  };
  if (b.storage() == Storage::strided) {
    add_large({{"long", heads(1, 601, 1, 12), 0, 0.1F},
               {"long,window", heads(1, 601, 2, 5, 0, 2), 290},
               {"long,unequal_groups", heads(3, 203, 5, 5, 2, 3), 0, 0.1F},
               {"long,explicit_mask", heads(2, 211, 1, 5), 150, 0.1F, true},
               bidirectional({"long,bidirectional", heads(2, 331, 2, 5, 0, 2), 0, 0.1F}),
               packed({"long,documents", heads(2, 451, 2, 5, 0, 2), 0, 0.1F}),
               packed(bidirectional({"long,documents,bidirectional", heads(2, 451, 1, 5)})),
               with_values_of(19, capped(with_sinks({"long,soft_cap,sinks,wide_values",
                                                     heads(2, 331, 2, 5, 0, 2), 0, 0.1F}))),
               {.name = "long,prefill", .layout = {2, 139, 403, 2, 5}, .decoding = true}});
  }
  // Odd lengths over several of a tensor core's tiles, for each width that it pads heads to.
  if (b.storage() == Storage::round && b.type() == DType::bf16) {
    add_large(
        {{"tiles_64", heads(1, 267, 3, 24, 1, 2), 141, 0.1F},
         {"tiles_64,no_dropout", heads(2, 139, 2, 16, 0, 2), 70},
         {"tiles_128", heads(1, 141, 2, 72, 0, 2), 99, 0.1F},
         {"tiles_256", heads(1, 77, 2, 136, 0, 2), 50, 0.1F},
         bidirectional({"tiles_64,bidirectional", heads(1, 267, 3, 24, 1, 2), 0, 0.1F}),
         bidirectional({"tiles_64,bidirectional,no_dropout", heads(2, 139, 2, 16, 0, 2)}),
         bidirectional({"tiles_64,bidirectional,whole_tiles", heads(2, 128, 1, 64)}),
         bidirectional({"tiles_128,bidirectional", heads(1, 141, 2, 72, 0, 2), 0, 0.1F}),
         bidirectional({"tiles_256,bidirectional", heads(1, 77, 2, 136, 0, 2), 0, 0.1F}),
         packed({"tiles_64,documents", heads(2, 331, 2, 16, 0, 2), 0, 0.1F}),
         packed({"tiles_128,documents,window", heads(2, 203, 1, 72), 70}),
         packed({"tiles_128,documents,dropout", heads(1, 391, 2, 128, 0, 2), 0, 0.1F}),
         {"tiles_64,many_heads", heads(3, 131, 3, 8, 1, 2)},
         packed({"tiles_256,documents", heads(2, 77, 1, 136)}),
         packed(bidirectional({"tiles_64,documents,bidirectional", heads(2, 331, 1, 16), 0, 0.1F})),
         with_sinks({"tiles_64,sinks", heads(1, 267, 2, 64, 0, 2), 128}),
         capped({"tiles_128,soft_cap", heads(1, 141, 2, 128, 0, 2), 99, 0.1F}),
         capped({"tiles_256,soft_cap", heads(1, 77, 2, 256, 0, 2), 50}),
         with_values_of(128, {"tiles_256,narrow_values", heads(1, 77, 2, 192)}),
         {.name = "tiles,prefill", .layout = {2, 131, 300, 1, 16}, .window = 90, .decoding = true},
         {.name = "tiles,decode", .layout = {2, 1, 700, 2, 256, 0, 2}, .decoding = true}});
  }
  return all;
}

Setting with_drawn_mask(Setting s) {
  s.drawn = true;
  return s;
}

std::string name_of(const Setting& s) {
  return fmt::format("{}{}", s.name, s.drawn ? ",drawn" : "");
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
  if (!s.decoding) {
    return {.window = s.window,
            .causal = s.causal,
            .documents = s.documents ? documents_of(b, s.layout) : Tensor{}};
  }
  // The first sample starts at position 0, and the last one fills the cache.
  const auto position = [&l = s.layout](Index r) {
    return r / l.queries * (l.keys - l.queries) / (l.samples - 1) + r % l.queries;
  };
  return {b.ids(tokens(s.layout), position), s.window};
}

BuildMask mask_of(CaseBuilder& b, const Setting& s, const Visibility& visibility) {
  const Index rows = s.decoding || s.documents ? tokens(s.layout) : s.layout.queries;
  return {visibility, b.matrix(DType::f32, rows, s.layout.keys)};
}

SoftmaxOptions softmax_options_of(CaseBuilder& b, const Setting& s) {
  SoftmaxOptions options{.scale = 1 / std::sqrt(static_cast<float>(s.layout.head_size)),
                         .visibility = visibility_of(b, s),
                         .fast_exponential = s.fast_exponential,
                         .dropout = b.dropout(s.dropout),
                         .first_dropout_head = 7,
                         .soft_cap = s.soft_cap};
  if (s.sinks) options.sinks = b.input(tokens(s.layout), s.layout.heads, /*radius=*/6);
  if (s.explicit_mask) {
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
  if (s.drawn) {
    const DrawDropout draw = draw_of(b, layout, softmax_options);
    b.run_before(draw);
    softmax_options.drawn_dropout = draw.out;
  }
  return {layout,
          softmax_options,
          per_query(b, layout, b.uniform(s.spread)),
          per_key(b, layout, b.uniform(s.spread)),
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
  if (s.fast_exponential) added.tolerance += 2 * 2e-4;
  added.large = s.large;
}

void add_flash(CaseBuilder& b, const Setting& s) {
  if (s.drawn) b.add(s.name, draw_of(b, s.layout, softmax_options_of(b, s))).tolerance = 0;
  finish(b.add_rounding(name_of(s), flash_of(b, s, b.uniform())), s);
  // With one key, the gradients of queries and keys are only rounding errors.
  if (s.decoding || s.layout.keys == 1) return;
  finish(b.add_rounding(name_of(s), backward_of(b, flash_of(b, s, b.uniform()), b.uniform())), s);
  if (s.layout.group == 1 || s.drawn) return;
  const FlashAttentionBackward apart =
      backward_of(b, flash_of(b, s, b.uniform()), b.uniform(), /*by_query_head=*/true);
  finish(b.add_rounding(fmt::format("by_query_head,{}", name_of(s)), apart), s);
}

// With one-hot values the output is the weights themselves, so each bit of the mask shows.
// With one-hot output gradients, the values' gradient is their transpose.
void add_flash_masks(CaseBuilder& b, const Setting& s) {
  const int sequence = s.layout.keys;
  const auto one_hot = [=](Index r, Index c) { return r % sequence == c % 64 ? 1 : 0; };
  b.add_rounding(name_of(s), flash_of(b, s, one_hot)).exact_zeros = true;
  b.add_rounding(name_of(s), backward_of(b, flash_of(b, s, one_hot), one_hot)).exact_zeros = true;
}

Softmax softmax_of(CaseBuilder& b, const Setting& s) {
  return {s.layout,
          softmax_options_of(b, s),
          per_score(b, s.layout, DType::f32, b.uniform(3 * s.spread * s.spread)),
          per_score(b, s.layout, b.type()),
          s.dropout > 0 ? per_score(b, s.layout, b.type()) : Tensor{},
          s.sinks ? log_sum_exp_of(b, s.layout) : Tensor{}};
}

void add_softmax(CaseBuilder& b, const Setting& s) {
  KernelCase& added = b.add(s.name, softmax_of(b, s));
  added.exact_zeros = true;
  finish(added, s);
  if (s.explicit_mask) b.add(s.name, mask_of(b, s, visibility_of(b, s))).tolerance = 0;
  if (s.decoding) return;
  const Softmax forward = softmax_of(b, s);
  b.run_before(forward);
  b.add(s.name, SoftmaxBackward{s.layout, forward.softmax_options, forward.probabilities,
                                per_score(b, s.layout, DType::f32, b.uniform()),
                                per_score(b, s.layout, b.type()),
                                s.soft_cap > 0 ? forward.scores : Tensor{}});
}

void add_sink_backward(CaseBuilder& b, const Setting& s) {
  const FlashAttention forward = flash_of(b, s, b.uniform());
  b.run_before(forward);
  b.add(s.name, SinkBackward{s.layout, forward.softmax_options.sinks, forward.log_sum_exp,
                             forward.out, per_query(b, s.layout.of_values(), b.uniform()),
                             b.output(tokens(s.layout), s.layout.heads)})
      .large = s.large;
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
    if (setting.dropout > 0 && setting.causal && b.storage() == Storage::round) {
      add_flash(b, with_drawn_mask(setting));
    }
    if (!setting.flash_only) add_softmax(b, setting);
    if (setting.sinks && !setting.decoding) add_sink_backward(b, setting);
  }
  Setting mask{
      .name = "mask", .layout = heads(2, b.width(61), 2, 64), .dropout = 0.4F, .spread = 0};
  add_flash_masks(b, mask);
  add_flash_masks(b, with_drawn_mask(mask));
  mask.name = "mask,bidirectional";
  add_flash_masks(b, bidirectional(mask));
  add_head_products(b, "equal_heads", heads(2, b.width(37), 2, b.width(21)));
  add_head_products(b, "unequal_groups", heads(2, b.width(37), 4, b.width(21), 2, 3));
  add_head_products(b, "many_heads", heads(2, b.width(5), 3, b.width(7)));
  add_head_products(b, "decode", {3, 1, b.width(45), 2, b.width(21), 0, 2});
  const int width = b.width(43);
  const Tensor positions = b.ids(6, [](Index r) { return r / 2 * 4 + r % 2; });
  b.add("rows", StoreCache{3, b.input(6, width), positions, b.input(30, width)}).tolerance = 0;
}

}  // namespace plait::check
