#include <cmath>

#include <fmt/core.h>

#include "core/ops/context_trade.h"
#include "core/ops/local_heads.h"
#include "core/ops/shared_heads.h"
#include "core/random.h"

namespace plait {
namespace {

using Into = kernel::HeadProduct::Into;
using Columns = ContextTrade::Columns;

struct Qkv {
  Tensor q, k, v;
};

Qkv unpack(const Tensor& qkv, const kernel::HeadLayout& layout) {
  const Range q = {0, Index{layout.heads} * layout.head_size};
  const Range k = Range{0, Index{layout.key_value_heads()} * layout.head_size}.shifted(q.end);
  return {qkv.slice_columns(q), qkv.slice_columns(k), qkv.slice_columns(k.shifted(k.size()))};
}

Tensor new_scores(Emitter& emitter, const kernel::HeadLayout& layout, DType type) {
  return emitter.temporary(Index{layout.samples} * layout.heads * layout.queries, layout.keys,
                           type);
}

// Appends the new keys or values to a cache, and returns the cache.
Tensor through_cache(Emitter& emitter, const Tensor& x) {
  const Tensor cache = emitter.new_cache(x.columns);
  emitter.run(kernel::StoreCache{emitter.spec().samples, x, emitter.feed(input::positions), cache});
  return cache;
}

// Draws the dropout mask for both of flash attention's passes. It grows with the square of the
// sequence, so it is left out once it would take more than 4 bytes for each element of the output.
Tensor emit_drawn_dropout(Emitter& emitter, const kernel::FlashAttention& flash) {
  const kernel::HeadLayout& layout = flash.layout;
  const kernel::SoftmaxOptions& softmax_options = flash.softmax_options;
  if (!emitter.spec().stores_attention_dropout || softmax_options.dropout.probability == 0 ||
      softmax_options.any_generator || !softmax_options.visibility.causal) {
    return {};
  }
  kernel::DrawDropout draw{layout, softmax_options};
  const Index words = draw.tiles().count() * kernel::SeenTiles::bytes_each / size_of(DType::i32);
  if (words > Index{layout.queries} * layout.head_size) return {};
  draw.out = emitter.temporary(Index{layout.samples} * layout.heads, words, DType::i32);
  emitter.run(draw);
  return draw.out;
}

// Textbook attention, as far as the probabilities.
kernel::Softmax emit_softmax(Emitter& emitter, const kernel::HeadLayout& layout,
                             const kernel::SoftmaxOptions& softmax_options, const Qkv& x) {
  kernel::Softmax softmax{.layout = layout,
                          .softmax_options = softmax_options,
                          .scores = new_scores(emitter, layout, DType::f32),
                          .probabilities = new_scores(emitter, layout, x.q.type)};
  if (softmax_options.dropout.probability > 0)
    softmax.dropped = emitter.like(softmax.probabilities);
  emitter.run(kernel::HeadProduct{Into::scores, layout, x.q, x.k, softmax.scores});
  emitter.run(softmax);
  return softmax;
}

Tensor weights_of(const kernel::Softmax& softmax) {
  return softmax.dropped ? softmax.dropped : softmax.probabilities;
}

void emit_textbook_backward(Emitter& emitter, const kernel::Softmax& softmax, const Qkv& x,
                            const Tensor& dy, const Qkv& dx) {
  const kernel::HeadLayout& layout = softmax.layout;
  const kernel::HeadLayout of_gradients = emitter.is_exact() ? layout.ungrouped() : layout;
  const Tensor d_weights = emitter.like(softmax.scores);
  const Tensor d_scores = emitter.like(softmax.probabilities);
  const kernel::SoftmaxOptions softmax_options{
      .scale = softmax.softmax_options.scale,
      .dropout = softmax.softmax_options.dropout,
      .first_dropout_head = softmax.softmax_options.first_dropout_head};
  emitter.run(kernel::HeadProduct{Into::per_key, of_gradients, dy, dx.v, weights_of(softmax)});
  emitter.run(kernel::HeadProduct{Into::scores, layout, dy, x.v, d_weights});
  emitter.run(
      kernel::SoftmaxBackward{layout, softmax_options, softmax.probabilities, d_weights, d_scores});
  emitter.run(kernel::HeadProduct{Into::per_query, layout, dx.q, x.k, d_scores});
  emitter.run(kernel::HeadProduct{Into::per_key, of_gradients, x.q, dx.k, d_scores});
}

class AttentionOp : public Op {
 public:
  AttentionOp(std::string site, const Attention& attention)
      : site_(std::move(site)), attention_(attention) {}

  std::string_view name() const override {
    return attention_.options.flash ? "flash_attention" : "attention";
  }

  std::string formula() const override {
    const Heads& heads = attention_.heads;
    return fmt::format("attention {} {} {} {} {} {}", heads.queries, heads.key_values, heads.size,
                       attention_.scale, attention_.window, attention_.causal);
  }

  Index head_size() const override { return attention_.heads.size; }

  double flops_per_token(Index sequence) const override {
    return 4.0 * sequence * attention_.heads.queries * attention_.heads.size;
  }

  Signature place(const std::vector<Placement>& given) const override {
    const Placement qkv = with_whole_heads(given[0], attention_.heads);
    Placement out = qkv;
    for (Extents& runs : out.extents) runs.resize(1);  // The queries' run.
    return {{qkv}, {out}};
  }

  Backward emit(Emitter& emitter) const override {
    const AttentionOptions& options = attention_.options;
    const kernel::HeadLayout of_tensor_rank = local_heads(emitter, attention_.heads);
    const ContextTrade trade(emitter, of_tensor_rank);
    kernel::HeadLayout layout = trade.own_heads();
    Qkv x = unpack(trade.to_heads(emitter.input(0), Columns::queries_keys_and_values), layout);
    if (emitter.spec().is(Mode::decoding)) {
      x = {x.q, through_cache(emitter, x.k), through_cache(emitter, x.v)};
      layout.keys = emitter.spec().cache_capacity;
    }

    kernel::FlashAttention flash{
        layout, emit_softmax_options(emitter, layout), x.q, x.k, x.v, emitter.like(x.q)};
    const bool keeps = !options.recompute && emitter.spec().is(Mode::training);
    kernel::Softmax softmax;
    if (keeps || !options.flash) softmax = emit_softmax(emitter, layout, flash.softmax_options, x);
    if (options.flash) {
      flash.log_sum_exp =
          emitter.temporary(Index{layout.samples} * layout.heads, layout.queries, DType::f32);
      if (!keeps) flash.softmax_options.drawn_dropout = emit_drawn_dropout(emitter, flash);
      emitter.run(flash);
    } else {
      emitter.run(
          kernel::HeadProduct{Into::per_query, layout, flash.out, x.v, weights_of(softmax)});
    }
    emitter.set_output(trade.to_tokens(flash.out, Columns::queries));

    return [=, this](Emitter& emitter, Tensor dy) mutable {
      const ContextTrade trade(emitter, of_tensor_rank);
      dy = trade.to_heads(dy, Columns::queries);
      const kernel::HeadLayout of_gradients = emitter.is_exact() ? layout.ungrouped() : layout;
      const Tensor d_packed = emitter.temporary(
          dy.rows, dy.columns + Index{2} * of_gradients.key_value_heads() * layout.head_size);
      const Qkv dx = unpack(d_packed, of_gradients);
      if (keeps) {
        emit_textbook_backward(emitter, softmax, x, dy, dx);
      } else if (attention_.options.flash) {
        flash.softmax_options.explicit_mask = emit_softmax_options(emitter, layout).explicit_mask;
        emitter.run(
            kernel::FlashAttentionBackward{flash, dy, dx.q, dx.k, dx.v, emitter.is_exact()});
      } else {
        softmax = emit_softmax(emitter, layout, emit_softmax_options(emitter, layout), x);
        emit_textbook_backward(emitter, softmax, x, dy, dx);
      }
      const bool by_query_head = emitter.is_exact() && layout.group > 1;
      const Tensor by_token =
          trade.to_tokens(d_packed, by_query_head ? Columns::three_by_query_head
                                                  : Columns::queries_keys_and_values);
      emitter.add_gradient(
          0, by_query_head ? add_up_shared_heads(emitter, of_tensor_rank, by_token) : by_token);
    };
  }

 private:
  kernel::SoftmaxOptions emit_softmax_options(Emitter& emitter,
                                              const kernel::HeadLayout& layout) const {
    const AttentionOptions& options = attention_.options;
    const MaskSeeding seeding = emitter.seeding();
    kernel::SoftmaxOptions softmax_options{
        .scale = attention_.scale,
        .visibility = {.window = attention_.window,
                       .causal = attention_.causal,
                       .documents = emitter.optional_feed(input::documents)},
        .fast_exponential = options.fast_softmax,
        .dropout = emitter.mask(site_, attention_.dropout),
        .first_dropout_head =
            layout.first_head -
            (seeding.local_coordinates ? local_heads(emitter, attention_.heads).first_head : 0),
        .any_generator = seeding.seed_per_rank && options.flash && options.recompute};
    // A library's generator counts from its own first head.
    if (softmax_options.any_generator && emitter.rank(context_axis) > 0) {
      softmax_options.dropout.site = mix(softmax_options.dropout.site, emitter.rank(context_axis));
    }
    const bool decoding = emitter.spec().is(Mode::decoding);
    if (decoding) softmax_options.visibility.positions = emitter.feed(input::positions);
    if (!options.causal_mask) {
      const bool samples_differ = decoding || softmax_options.visibility.documents;
      const Index rows = (samples_differ ? layout.samples : 1) * Index{layout.queries};
      softmax_options.explicit_mask = emitter.temporary(rows, layout.keys, DType::f32);
      emitter.run(kernel::BuildMask{softmax_options.visibility, softmax_options.explicit_mask});
    }
    return softmax_options;
  }

  std::string site_;
  Attention attention_;
};

}  // namespace

Value Attention::operator()(const Scope& scope, Value qkv) const {
  require_qkv(qkv, heads);
  Tracer& tracer = Tracer::of(scope);
  tracer.require(dropout >= 0 && dropout < 1, "dropout must be at least 0 and below 1");
  tracer.require(window >= 0, "its window cannot be negative");
  tracer.require(causal || window == 0, "a window needs causal attention. Leave one of them out");
  tracer.graph().attentions.push_back(*this);
  return tracer.apply(std::make_shared<AttentionOp>(tracer.claim_random_site(), *this), {qkv},
                      Index{heads.queries} * heads.size);
}

Attention scaled_attention(const Heads& heads) {
  return {.heads = heads, .scale = static_cast<float>(1 / std::sqrt(heads.size))};
}

}  // namespace plait
