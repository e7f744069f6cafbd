#include "core/ops/attention.h"

#include <cmath>

#include <fmt/format.h>

#include "core/ops/heads.h"
#include "core/random.h"

namespace plait {
namespace {

using Into = kernel::HeadProduct::Into;

// `qkv` has the `columns` of the heads `own`.
Qkv unpack(const Tensor& qkv, const HeadColumns& columns, Range own) {
  const Extents runs = columns_of(columns, own, own);
  return {qkv.slice_columns(runs[0]), qkv.slice_columns(runs[1]), qkv.slice_columns(runs[2])};
}

// Draws the dropout mask for both of flash attention's passes. It grows with the square of the
// sequence, so this gives a null tensor once it would take more than 4 bytes for each element of q.
Tensor emit_drawn_dropout(Emitter& emitter, const kernel::FlashAttention& flash) {
  const kernel::HeadLayout& layout = flash.layout;
  const kernel::SoftmaxOptions& softmax_options = flash.softmax_options;
  if (!emitter.spec().tuning.stores_attention_dropout || softmax_options.dropout.probability == 0 ||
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

// Textbook attention on the operands of `flash`, as far as the probabilities.
kernel::Softmax emit_softmax(Emitter& emitter, const kernel::FlashAttention& flash,
                             const Tensor& log_sum_exp = {}) {
  const kernel::HeadLayout& layout = flash.layout;
  const Index rows = Index{layout.samples} * layout.heads * layout.queries;
  kernel::Softmax softmax{.layout = layout,
                          .softmax_options = flash.softmax_options,
                          .scores = emitter.temporary(rows, layout.keys, DType::f32),
                          .probabilities = emitter.temporary(rows, layout.keys, flash.q.type),
                          .log_sum_exp = log_sum_exp};
  if (flash.softmax_options.dropout.probability > 0) {
    softmax.dropped = emitter.like(softmax.probabilities);
  }
  emitter.run(kernel::HeadProduct{Into::scores, layout, flash.q, flash.k, softmax.scores});
  emitter.run(softmax);
  return softmax;
}

Tensor weights_of(const kernel::Softmax& softmax) {
  return softmax.dropped ? softmax.dropped : softmax.probabilities;
}

// Computes what `flash` would, from the stored probabilities of `softmax`.
void emit_textbook_backward(Emitter& emitter, const kernel::Softmax& softmax,
                            const kernel::FlashAttentionBackward& flash) {
  const kernel::HeadLayout& layout = softmax.layout;
  const kernel::FlashAttention& x = flash.forward;
  const kernel::SoftmaxOptions& options = softmax.softmax_options;
  const Tensor d_weights = emitter.like(softmax.scores);
  const Tensor d_scores = emitter.like(softmax.probabilities);
  const auto multiply = [&](auto... operands) { emitter.run(kernel::HeadProduct{operands...}); };
  multiply(Into::per_key, flash.gradient_layout().of_values(), flash.out_gradient, flash.v_gradient,
           weights_of(softmax));
  multiply(Into::scores, layout.of_values(), flash.out_gradient, x.v, d_weights);
  emitter.run(kernel::SoftmaxBackward{layout,
                                      {.scale = options.scale,
                                       .dropout = options.dropout,
                                       .first_dropout_head = options.first_dropout_head,
                                       .soft_cap = options.soft_cap},
                                      softmax.probabilities,
                                      d_weights,
                                      d_scores,
                                      options.soft_cap > 0 ? softmax.scores : Tensor{}});
  multiply(Into::per_query, layout, flash.q_gradient, x.k, d_scores);
  multiply(Into::per_key, flash.gradient_layout(), x.q, flash.k_gradient, d_scores);
}

// Inputs: the queries, keys and values side by side, and perhaps the sinks, with a feature for each
// query head. Those are a value like any other, so that the sum over tokens which gives their
// parameter's gradient is the Vector's, on every layout.
class AttentionOp : public Op {
 public:
  AttentionOp(std::string site, const Attention& attention)
      : site_(std::move(site)), attention_(attention) {
    const HeadColumns qkv = qkv_columns(attention.heads);
    shapes_ = {attention.heads.queries, {qkv}, {{qkv[2].size}}};
    if (attention.sinks) shapes_.inputs.push_back({{1}});
  }

  std::string_view name() const override {
    return attention_.options.flash ? "flash_attention" : "attention";
  }

  std::string formula() const override {
    const Heads& heads = attention_.heads;
    return fmt::format("attention {} {} {} {} {} {} {}", heads.queries, heads.key_values,
                       heads.size, attention_.scale, attention_.window, attention_.causal,
                       attention_.soft_cap);
  }

  const HeadShapes* mixes_tokens() const override { return &shapes_; }
  const Attention* attention() const override { return &attention_; }
  int value_size() const { return static_cast<int>(shapes_.output[0].size); }

  double flops_per_token(Index sequence) const override {
    return 2.0 * sequence * shapes_.heads * (attention_.heads.size + value_size());
  }

  Signature place(const std::vector<Placement>& given) const override {
    return place_by_heads(shapes_, given);
  }

  struct Forward {
    kernel::FlashAttention flash;  // Describes the work, also where the textbook kernels do it.
    std::optional<kernel::Softmax> kept;  // If the backward pass reads its probabilities.
  };

  Forward emit_forward(Emitter& emitter, Range own, const Qkv& x) const {
    const AttentionOptions& options = attention_.options;
    const kernel::HeadLayout layout = layout_of(emitter.spec(), own);
    kernel::FlashAttention flash{layout, softmax_options_of(emitter, own), x.q, x.k, x.v};
    emit_mask(emitter, flash);
    flash.out = emitter.temporary(x.q.rows, own.size() * value_size(), x.q.type);
    if (options.flash || attention_.sinks) {
      flash.log_sum_exp =
          emitter.temporary(layout.samples * own.size(), layout.queries, DType::f32);
    }

    const bool keeps = !options.recompute && emitter.spec().is(Mode::training);
    kernel::Softmax softmax;
    if (options.flash) {
      if (keeps) softmax = emit_softmax(emitter, flash);
      if (!keeps) flash.softmax_options.drawn_dropout = emit_drawn_dropout(emitter, flash);
      emitter.run(flash);
    } else {
      softmax = emit_softmax(emitter, flash, flash.log_sum_exp);
      emitter.run(kernel::HeadProduct{Into::per_query, layout.of_values(), flash.out, x.v,
                                      weights_of(softmax)});
    }
    return {flash, keeps ? std::optional(softmax) : std::nullopt};
  }

  Backward emit(Emitter& emitter) const override {
    const Range own = context_rank_heads(emitter, shapes_.heads, emitter.rank(context_axis));
    Qkv x = unpack(emitter.input(0), shapes_.inputs[0], own);
    if (emitter.spec().is(Mode::decoding)) {
      x.k = emitter.shared("keys of " + site_, [&] { return through_cache(emitter, x.k); });
      x.v = emitter.shared("values of " + site_, [&] { return through_cache(emitter, x.v); });
    }
    Forward forward = emit_forward(emitter, own, x);
    emitter.set_output(forward.flash.out);

    return [=, this](Emitter& emitter, Tensor dy) mutable {
      auto& [flash, kept] = forward;
      if (emitter.needs_gradient(1)) {
        const Tensor sinks = flash.softmax_options.sinks;
        const Tensor d_sinks = emitter.like(sinks);
        emitter.run(
            kernel::SinkBackward{flash.layout, sinks, flash.log_sum_exp, flash.out, dy, d_sinks});
        emitter.add_gradient(1, d_sinks);
      }
      if (!emitter.needs_gradient(0)) return;
      const bool by_query_head = !emitter.summation().may_reorder();
      const HeadColumns columns = by_query_head ? ungrouped(shapes_.inputs[0]) : shapes_.inputs[0];
      const Tensor d_qkv = emitter.temporary(dy.rows, total_size(columns_of(columns, own, own)));
      const Qkv dx = unpack(d_qkv, columns, own);
      if (!kept) emit_mask(emitter, flash);
      const kernel::FlashAttentionBackward backward{flash, dy, dx.q, dx.k, dx.v, by_query_head};
      if (attention_.options.flash && !kept) {
        emitter.run(backward);
      } else {
        emit_textbook_backward(emitter, kept ? *kept : emit_softmax(emitter, flash), backward);
      }
      emitter.add_gradient(0, d_qkv);
    };
  }

 private:
  kernel::HeadLayout layout_of(const BatchSpec& spec, Range own) const {
    const Heads& heads = attention_.heads;
    return {.samples = spec.samples,
            .queries = spec.sequence,
            .keys = spec.max_positions(),
            .heads = static_cast<int>(own.size()),
            .head_size = heads.size,
            .first_head = static_cast<int>(own.begin),
            .group = heads.queries / heads.key_values,
            .value_size = value_size()};
  }

  kernel::SoftmaxOptions softmax_options_of(Emitter& emitter, Range own) const {
    const AttentionOptions& options = attention_.options;
    const MaskSeeding seeding = emitter.seeding();
    const Index counted_from =
        seeding.local_coordinates ? tensor_rank_heads(emitter, shapes_.heads).begin : 0;
    kernel::SoftmaxOptions softmax_options{
        .scale = attention_.scale,
        .visibility = {.window = attention_.window,
                       .causal = attention_.causal,
                       .documents = emitter.optional_feed(emitter.node().documents)},
        .fast_exponential = options.fast_softmax,
        .dropout = emitter.mask(site_, attention_.dropout),
        .first_dropout_head = static_cast<int>(own.begin - counted_from),
        .any_generator = seeding.seed_per_rank && options.flash && options.recompute,
        .soft_cap = attention_.soft_cap,
        .sinks = attention_.sinks ? emitter.input(1) : Tensor{}};
    // A library's generator counts from its own first head.
    if (softmax_options.any_generator && emitter.rank(context_axis) > 0) {
      softmax_options.dropout.site = mix(softmax_options.dropout.site, emitter.rank(context_axis));
    }
    if (emitter.spec().is(Mode::decoding)) {
      softmax_options.visibility.positions = emitter.feed(input::positions);
    }
    return softmax_options;
  }

  // Each pass builds its own explicit mask, if the options ask for one, rather than keep it.
  void emit_mask(Emitter& emitter, kernel::FlashAttention& flash) const {
    if (attention_.options.causal_mask) return;
    const kernel::Visibility& visibility = flash.softmax_options.visibility;
    const Index samples = visibility.positions || visibility.documents ? flash.layout.samples : 1;
    Tensor& mask = flash.softmax_options.explicit_mask;
    mask = emitter.temporary(samples * flash.layout.queries, flash.layout.keys, DType::f32);
    emitter.run(kernel::BuildMask{visibility, mask});
  }

  std::string site_;
  Attention attention_;
  HeadShapes shapes_;
};

void require_keys(const Tracer& tracer, const Heads& heads) {
  tracer.require(are_valid(heads) && heads.key_values > 0,
                 "attention's query heads must be a multiple of its key-value heads, and its sizes "
                 "at least 1");
}

}  // namespace

std::shared_ptr<const Op> attention_op(std::string site, const Attention& attention) {
  return std::make_shared<AttentionOp>(std::move(site), attention);
}

Tensor through_cache(Emitter& emitter, const Tensor& x) {
  const Tensor cache = emitter.new_cache(emitter.spec().cache_capacity, x.columns, x.type);
  emitter.run(kernel::StoreCache{emitter.spec().samples, x, emitter.feed(input::positions), cache});
  return cache;
}

Tensor emit_cached_attention(Emitter& emitter, const Attention& attention, Range own,
                             const Qkv& x) {
  return AttentionOp("", attention).emit_forward(emitter, own, x).flash.out;
}

Value Attention::operator()(const Scope& scope, Value qkv) const {
  Tracer& tracer = Tracer::of(scope);
  require_qkv(qkv, heads);
  require_keys(tracer, heads);
  tracer.require(dropout >= 0 && dropout < 1, "dropout must be at least 0 and below 1");
  tracer.require(window >= 0, "its window cannot be negative");
  tracer.require(causal || window == 0, "a window needs causal attention. Leave one of them out");
  tracer.require(std::isfinite(soft_cap) && soft_cap >= 0,
                 "its soft_cap must be 0 or a positive number");
  std::vector<Value> inputs = {qkv};
  if (sinks) inputs.push_back(scope.call("sinks", Vector{heads.queries}));
  const auto op = std::make_shared<AttentionOp>(tracer.claim_random_site(), *this);
  return tracer.apply(op, inputs, Index{heads.queries} * op->value_size());
}

Value join_qkv(const Heads& heads, Value q, Value k, Value v) {
  const Tracer& tracer = Tracer::of(q);
  require_keys(tracer, heads);
  const Extents runs = split_by_heads(heads, 1)[0];
  tracer.require(q.features() == runs[0].size() && k.features() == runs[1].size() &&
                     v.features() == runs[2].size(),
                 fmt::format("its heads need queries, keys and values of {}, {} and {} features, "
                             "but they have {}, {} and {}",
                             runs[0].size(), runs[1].size(), runs[2].size(), q.features(),
                             k.features(), v.features()));
  const HeadColumns qkv = qkv_columns(heads);
  return concat_heads({q, k, v}, {heads.queries, {{qkv[0]}, {qkv[1]}, {qkv[2]}}, qkv});
}

// The join is a view, so this costs what attention on a QkvProjection does. And `core` stays a
// module of one input, which schedules can replace.
Value attention(const Scope& scope, std::string_view name, const Attention& core, Value q, Value k,
                Value v) {
  return scope.call(name, core, join_qkv(core.heads, q, k, v));
}

Attention scaled_attention(const Heads& heads) {
  return {.heads = heads, .scale = static_cast<float>(1 / std::sqrt(heads.size))};
}

}  // namespace plait
