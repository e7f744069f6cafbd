#pragma once

// The gated delta rule in chunks of matrix products, in steps that a CPU and a GPU share. One
// Block, which is a CPU's thread or a GPU's block, takes one key head of one sample through all its
// chunks.
//
// Within a chunk, let α = exp(log_decay), or 0 at the start of a document, and let D[i, j] be the
// product of α over (j, i]. With a[i] the product over [0, i], and S the state before the chunk:
//
//   (I + strictly_lower(β D ⊙ K Kᵀ)) U = β (V - a K S)    what each token writes to the state
//   out = a Q S + lower(D ⊙ Q Kᵀ) U
//   the next S = a[last] S + Kᵀ (D[last] U)
//
// D is built by multiplying, since differences of summed logarithms lose their digits.
//
// A Block has fp32 matrices, with `row(r)` and `from(r, c)`, and these steps. Each sees all that
// the earlier ones have written.
//  - take(rows, columns): a new matrix;
//  - load(tensor, region, matrix) and store(matrix, tensor, region);
//  - for_each(count, f(index));
//  - for_parts(rows, columns, f(row, part)), where `part` can read and write the same few
//    columns of any row, from `part.first` on;
//  - sum_rows(rows, columns, term(row, part), f(row, sum));
//  - multiply(form, a, b, out, rows, columns, depth, accumulate).
//
// A CPU includes this file under its own instruction set, so all of it depends on the Block.

#include "core/kernels/recurrent.h"

namespace plait::delta_rule_steps {

// Of a product: which operand is transposed.
enum class Form { a_b, at_b, a_bt };

// What both passes compute.
template <class Block>
class Chunk {
 protected:
  using Matrix = typename Block::Matrix;
  using enum Form;
  static constexpr int most = kernel::Sequences::chunk_size;

  PLAIT_PORTABLE Chunk(Block& block, const kernel::DeltaRule& rule, Index unit)
      : block_(block),
        rule_(rule),
        sample_(unit / rule.key_heads),
        key_head_(unit % rule.key_heads) {
    block_.for_each(most * most,
                    [&](int i) { identity_.row(i / most)[i % most] = i / most == i % most; });
  }

  PLAIT_PORTABLE Matrix keys() const { return block_.take(most, dk_); }
  PLAIT_PORTABLE Matrix values() const { return block_.take(most, dv_); }
  PLAIT_PORTABLE Matrix pairs() const { return block_.take(most, most); }
  PLAIT_PORTABLE float* numbers() const { return block_.take(1, most).row(0); }

  // Where this chunk and this head lie in the kernel's tensors.
  PLAIT_PORTABLE Region of_keys() const { return {rows_, Range{0, dk_}.shifted(key_head_ * dk_)}; }
  PLAIT_PORTABLE Region of_values(Index head) const {
    return {rows_, Range{0, dv_}.shifted(head * dv_)};
  }
  PLAIT_PORTABLE float& number(const Tensor& x, int token, Index head) const {
    return x.row<float>(rows_.begin + token)[head];
  }
  // The states of this key head's value heads, in the `index`-th set of all heads.
  PLAIT_PORTABLE Region of_states(Index index) const {
    const Index rows = rule_.group() * dk_;
    return {Range{0, rows}.shifted((index * rule_.key_heads + key_head_) * rows), {0, dv_}};
  }

  // out = factors[row] * x.
  PLAIT_PORTABLE void scale(const float* factors, Matrix x, Matrix out, int columns) const {
    block_.for_parts(n_, columns, [&](int i, auto part) {
      part.write(out.row(i), factors[i] * part.read(x.row(i)));
    });
  }
  PLAIT_PORTABLE void scale_state(float factor, Matrix x) const {
    block_.for_parts(dk_, dv_,
                     [&](int i, auto part) { part.write(x.row(i), factor * part.read(x.row(i))); });
  }
  PLAIT_PORTABLE void clear(Matrix x, int rows, int columns) const {
    block_.for_parts(rows, columns, [&](int i, auto part) {
      part.write(x.row(i), decltype(part.read(x.row(i))){});
    });
  }
  // Calls use(row, the dot product of that row of x and of y).
  template <class Use>
  PLAIT_PORTABLE void dot_rows(Matrix x, Matrix y, int rows, int columns, Use use) const {
    block_.sum_rows(
        rows, columns, [&](int i, auto part) { return part.read(x.row(i)) * part.read(y.row(i)); },
        use);
  }

  PLAIT_PORTABLE void enter_chunk(Index chunk) {
    rows_ = rule_.sequences.rows_of(chunk);
    n_ = static_cast<int>(rows_.size());
    load_scaled(rule_.x.q, q_, q_factors_, 1 / sqrtf(dk_));
    load_scaled(rule_.x.k, k_, k_factors_, 1);
    block_.multiply(a_bt, q_, k_, qk_, n_, n_, dk_, false);
    block_.multiply(a_bt, k_, k_, kk_, n_, n_, dk_, false);
  }

  // Finds U for a value head whose state before the chunk is `s`.
  PLAIT_PORTABLE void enter_head(Index head, Matrix s) {
    find_decays(head);
    invert();
    block_.load(rule_.x.v, of_values(head), residual_);
    block_.multiply(a_b, k_, s, ks_, n_, dv_, dk_, false);
    block_.for_parts(n_, dv_, [&](int i, auto part) {
      const auto residual = part.read(residual_.row(i)) - a_[i] * part.read(ks_.row(i));
      part.write(residual_.row(i), residual);
      part.write(spare_.row(i), beta_[i] * residual);
    });
    block_.multiply(a_b, inverse_, spare_, u_, n_, dv_, n_, false);
  }

  // D[last]: what is left of each token's write at the end of the chunk.
  PLAIT_PORTABLE const float* lasting() const { return decays_.row(n_ - 1); }

  Block& block_;
  const kernel::DeltaRule& rule_;
  Index sample_;
  Index key_head_;
  int dk_ = static_cast<int>(rule_.key_size());
  int dv_ = static_cast<int>(rule_.value_size());
  Range rows_;
  int n_ = 0;  // The chunk's tokens.
  Matrix states_ = block_.take(static_cast<int>(rule_.group()) * dk_, dv_);
  Matrix q_ = keys(), k_ = keys();  // Scaled, by their factors.
  float *q_factors_ = numbers(), *k_factors_ = numbers();
  Matrix identity_ = pairs(), qk_ = pairs(), kk_ = pairs();
  // The rest are of one value head.
  float *alpha_ = numbers(), *beta_ = numbers(), *a_ = numbers();
  Matrix decays_ = pairs();   // D, which is 1 on its diagonal and 0 above it.
  Matrix earlier_ = pairs();  // The same without the diagonal.
  Matrix weights_ = pairs();  // D ⊙ Q Kᵀ.
  Matrix lower_ = pairs();    // What the system adds to I.
  Matrix inverse_ = pairs();  // Of the system.
  Matrix ks_ = values(), residual_ = values(), u_ = values(), spare_ = values();

 private:
  PLAIT_PORTABLE void load_scaled(const Tensor& x, Matrix out, float* factors, float length) const {
    block_.load(x, of_keys(), out);
    dot_rows(out, out, n_, dk_, [&](int i, float sum) {
      factors[i] = length / sqrtf(sum + kernel::DeltaRule::epsilon);
    });
    scale(factors, out, out, dk_);
  }

  PLAIT_PORTABLE void find_decays(Index head) const {
    block_.for_each(n_, [&](int i) {
      const Index position = rule_.sequences.position_of(rows_.begin + i);
      alpha_[i] = position < 0 ? 1 : position == 0 ? 0 : expf(number(rule_.x.log_decay, i, head));
      beta_[i] = position < 0 ? 0 : number(rule_.x.beta, i, head);
    });
    block_.for_parts(1, n_, [&](int /*row*/, auto part) {
      decltype(part.read(alpha_)) decay{};
      float product = 1;
      for (int i = 0; i < n_; ++i) {
        const auto earlier = alpha_[i] * decay;
        decay = earlier + part.read(identity_.row(i));
        part.write(earlier_.row(i), earlier);
        part.write(decays_.row(i), decay);
        part.write(weights_.row(i), decay * part.read(qk_.row(i)));
        part.write(lower_.row(i), beta_[i] * earlier * part.read(kk_.row(i)));
        if (part.first == 0) a_[i] = product *= alpha_[i];
      }
    });
  }

  // By forward substitution, in which the columns need nothing of each other.
  PLAIT_PORTABLE void invert() const {
    block_.for_parts(1, n_, [&](int /*row*/, auto part) {
      for (int i = 0; i < n_; ++i) {
        auto sum = part.read(identity_.row(i));
        for (auto j = static_cast<int>(part.first); j < i; ++j) {
          sum -= lower_.row(i)[j] * part.read(inverse_.row(j));
        }
        part.write(inverse_.row(i), sum);
      }
    });
  }
};

template <class Block>
class Forward : Chunk<Block> {
  using Base = Chunk<Block>;
  using Base::a_, Base::block_, Base::dk_, Base::dv_, Base::n_, Base::rule_, Base::states_;
  using Base::k_, Base::q_, Base::sample_, Base::spare_, Base::u_, Base::weights_;
  using enum Form;

 public:
  // `unit` counts the key heads of all samples.
  PLAIT_PORTABLE Forward(Block& block, const kernel::DeltaRule& rule, Index unit)
      : Base(block, rule, unit) {}

  PLAIT_PORTABLE void run() {
    const kernel::Sequences& sequences = rule_.sequences;
    const bool decodes = rule_.states.rows > 0;
    const auto group = static_cast<int>(rule_.group());
    if (decodes && sequences.position_of(sample_ * sequences.length) != 0) {
      block_.load(rule_.states, this->of_states(sample_), states_);
    } else {
      this->clear(states_, group * dk_, dv_);
    }
    for (Index index = 0; index < sequences.chunks(); ++index) {
      const Index chunk = sample_ * sequences.chunks() + index;
      if (rule_.chunk_states.rows > 0) {
        block_.store(states_, rule_.chunk_states, this->of_states(chunk));
      }
      this->enter_chunk(chunk);
      for (int own = 0; own < group; ++own) {
        run_head(this->key_head_ * group + own, states_.from(own * dk_, 0));
      }
    }
    if (decodes) block_.store(states_, rule_.states, this->of_states(sample_));
  }

 private:
  PLAIT_PORTABLE void run_head(Index head, typename Block::Matrix s) {
    this->enter_head(head, s);
    block_.multiply(a_b, q_, s, spare_, n_, dv_, dk_, false);
    this->scale(a_, spare_, spare_, dv_);
    block_.multiply(a_b, weights_, u_, spare_, n_, dv_, n_, true);
    block_.store(spare_, rule_.out, this->of_values(head));

    this->scale(this->lasting(), u_, u_, dv_);
    this->scale_state(a_[n_ - 1], s);
    block_.multiply(at_b, k_, u_, s, dk_, dv_, n_, true);
  }
};

// Goes through the chunks from the last, and computes each one's forward pass again.
template <class Block>
class Backward : Chunk<Block> {
  using Base = Chunk<Block>;
  using Matrix = typename Block::Matrix;
  using Base::a_, Base::beta_, Base::block_, Base::dk_, Base::dv_, Base::n_, Base::rule_;
  using Base::dot_rows, Base::scale, Base::lasting;
  using Base::k_, Base::kk_, Base::q_, Base::qk_, Base::spare_, Base::u_;
  using enum Form;

 public:
  PLAIT_PORTABLE Backward(Block& block, const kernel::DeltaRuleBackward& kernel, Index unit)
      : Base(block, kernel.forward, unit), kernel_(kernel) {}

  PLAIT_PORTABLE void run() {
    const auto group = static_cast<int>(rule_.group());
    const Index chunks = rule_.sequences.chunks();
    this->clear(d_states_, group * dk_, dv_);
    for (Index chunk = (this->sample_ + 1) * chunks; chunk-- > this->sample_ * chunks;) {
      this->enter_chunk(chunk);
      block_.load(rule_.chunk_states, this->of_states(chunk), this->states_);
      this->clear(d_q_, n_, dk_);
      this->clear(d_k_, n_, dk_);
      this->clear(d_qk_, n_, n_);
      this->clear(d_kk_, n_, n_);
      for (int own = 0; own < group; ++own) {
        run_head(this->key_head_ * group + own, this->states_.from(own * dk_, 0),
                 d_states_.from(own * dk_, 0));
      }
      block_.multiply(a_b, d_qk_, k_, d_q_, n_, dk_, n_, true);
      block_.multiply(at_b, d_qk_, q_, d_k_, n_, dk_, n_, true);
      block_.multiply(a_b, d_kk_, k_, d_k_, n_, dk_, n_, true);
      block_.multiply(at_b, d_kk_, k_, d_k_, n_, dk_, n_, true);
      store_unscaled(q_, this->q_factors_, dk_, d_q_, kernel_.gradients.q);
      store_unscaled(k_, this->k_factors_, 1, d_k_, kernel_.gradients.k);
    }
  }

 private:
  // `ds` comes as the gradient of the state after the chunk, and becomes that of `s`.
  PLAIT_PORTABLE void run_head(Index head, Matrix s, Matrix ds) {
    this->enter_head(head, s);
    block_.load(kernel_.out_gradient, this->of_values(head), d_out_);
    through_next_state(s, ds);
    block_.multiply(at_b, this->weights_, d_out_, d_u_, n_, dv_, n_, true);
    through_system(head);
    through_state(s, ds);
    store_decay_gradients(head);
  }

  PLAIT_PORTABLE void through_next_state(Matrix s, Matrix ds) {
    block_.multiply(a_b, k_, ds, d_u_, n_, dv_, dk_, false);
    scale(lasting(), d_u_, d_u_, dv_);
    dot_rows(d_u_, u_, n_, dv_, [&](int i, float sum) { of_later_[i] = sum; });
    dot_rows(s, ds, dk_, dv_, [&](int i, float sum) { of_all_[i] = a_[n_ - 1] * sum; });
    scale(lasting(), u_, spare_, dv_);
    block_.multiply(a_bt, spare_, ds, d_k_, n_, dk_, dv_, true);
  }

  // From the gradients of U and of the result to those of the pairs, beta and V. That is left in
  // `spare_`.
  PLAIT_PORTABLE void through_system(Index head) {
    block_.multiply(at_b, this->inverse_, d_u_, spare_, n_, dv_, n_, false);
    block_.multiply(a_bt, d_out_, u_, d_weights_, n_, n_, dv_, false);
    block_.multiply(a_bt, spare_, u_, d_lower_, n_, n_, dv_, false);
    block_.for_parts(n_, n_, [&](int i, auto part) {
      const auto earlier = part.read(this->earlier_.row(i));
      const auto d_weight = part.read(d_weights_.row(i));
      const auto d_lower = -part.read(d_lower_.row(i)) * earlier;
      const auto d_kk = beta_[i] * d_lower;
      part.write(d_lower_.row(i), d_lower);
      part.write(d_qk_.row(i),
                 part.read(d_qk_.row(i)) + d_weight * part.read(this->decays_.row(i)));
      part.write(d_kk_.row(i), part.read(d_kk_.row(i)) + d_kk);
      part.write(of_pairs_.row(i),
                 d_weight * earlier * part.read(qk_.row(i)) + d_kk * part.read(kk_.row(i)));
    });
    const auto d_beta = [&](int i) -> float& {
      return this->number(kernel_.gradients.beta, i, head);
    };
    dot_rows(spare_, this->residual_, n_, dv_, [&](int i, float sum) { d_beta(i) = sum; });
    dot_rows(d_lower_, kk_, n_, n_, [&](int i, float sum) { d_beta(i) += sum; });
    scale(beta_, spare_, spare_, dv_);
    block_.store(spare_, kernel_.gradients.v, this->of_values(head));
  }

  // Through the two products with the state before the chunk.
  PLAIT_PORTABLE void through_state(Matrix s, Matrix ds) {
    block_.for_parts(n_, dv_, [&](int i, auto part) {
      part.write(d_out_.row(i), a_[i] * part.read(d_out_.row(i)));
      part.write(spare_.row(i), -a_[i] * part.read(spare_.row(i)));
    });
    block_.multiply(a_bt, d_out_, s, q_term_, n_, dk_, dv_, false);
    block_.multiply(a_bt, spare_, s, d_k_, n_, dk_, dv_, true);
    block_.for_parts(n_, dk_, [&](int i, auto part) {
      part.write(d_q_.row(i), part.read(d_q_.row(i)) + part.read(q_term_.row(i)));
    });
    dot_rows(q_term_, q_, n_, dk_, [&](int i, float sum) { of_earlier_[i] = sum; });
    dot_rows(spare_, this->ks_, n_, dv_, [&](int i, float sum) { of_earlier_[i] += sum; });
    this->scale_state(a_[n_ - 1], ds);
    block_.multiply(at_b, q_, d_out_, ds, dk_, dv_, n_, true);
    block_.multiply(at_b, k_, spare_, ds, dk_, dv_, n_, true);
  }

  // A token's log_decay gets the terms of all the products of α that it is in. None is subtracted
  // again, so a strong decay's small gradient keeps its digits.
  PLAIT_PORTABLE void store_decay_gradients(Index head) {
    block_.for_parts(1, n_, [&](int /*row*/, auto part) {
      auto sum = part.read(of_later_);
      for (int i = n_ - 1; i >= 0; --i) {
        sum += part.read(of_pairs_.row(i));
        part.write(of_pairs_.row(i), sum);
      }
    });
    block_.for_each(n_, [&](int t) {
      float sum = 0;
      for (int j = 0; j < t; ++j) sum += of_pairs_.row(t)[j];
      for (int i = t; i < n_; ++i) sum += of_earlier_[i];
      this->number(kernel_.gradients.log_decay, t, head) = sum;
    });
    block_.for_each(1, [&](int /*index*/) {
      float sum = 0;
      for (int i = 0; i < dk_; ++i) sum += of_all_[i];
      for (int t = 0; t < n_; ++t) this->number(kernel_.gradients.log_decay, t, head) += sum;
    });
  }

  // Back through the scaling of a row to the squared length 1 / `inverse_square`.
  PLAIT_PORTABLE void store_unscaled(Matrix x, const float* factors, float inverse_square,
                                     Matrix dx, const Tensor& out) {
    dot_rows(x, dx, n_, dk_, [&](int i, float sum) { along_[i] = sum * inverse_square; });
    block_.for_parts(n_, dk_, [&](int i, auto part) {
      part.write(dx.row(i), factors[i] * (part.read(dx.row(i)) - along_[i] * part.read(x.row(i))));
    });
    block_.store(dx, out, this->of_keys());
  }

  const kernel::DeltaRuleBackward& kernel_;
  Matrix d_states_ = block_.take(static_cast<int>(rule_.group()) * dk_, dv_);
  Matrix d_q_ = this->keys(), d_k_ = this->keys(), q_term_ = this->keys();
  Matrix d_qk_ = this->pairs(), d_kk_ = this->pairs();
  Matrix d_weights_ = this->pairs(), d_lower_ = this->pairs();
  Matrix d_out_ = this->values(), d_u_ = this->values();
  float* along_ = this->numbers();
  // Each product of α times its gradient, by the tokens that it spans: from j to i, those after a
  // token, those up to it, and all. The last has a term for each row of the state.
  Matrix of_pairs_ = this->pairs();
  float *of_later_ = this->numbers(), *of_earlier_ = this->numbers();
  float* of_all_ = block_.take(1, dk_).row(0);
};

}  // namespace plait::delta_rule_steps
