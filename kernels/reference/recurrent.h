#pragma once

// The delta rule goes token by token here, so it shares none of the chunked form's algebra.

#include <cmath>
#include <vector>

#include "core/mapped.h"
#include "kernels/reference/dense.h"

namespace plait::reference {

inline void run(const kernel::Convolve& k) {
  fill(k.out, [&](Index r, Index c) {
    return sum_over(k.lags_of(r), [&](Index lag) {
      const bool is_here = lag <= r % k.sequences.length;
      return get(k.weight, c, k.weight.columns - 1 - lag) *
             (is_here ? get(k.x, r - lag, c) : get(k.history, k.history_row(r, lag), c));
    });
  });
  for (Index r = 0; k.history && r < k.x.rows; ++r) {
    if (k.sequences.position_of(r) < 0) continue;
    run(kernel::Copy{k.x.slice_row(r), k.history.slice_row(k.history_row(r))});
  }
}

inline void run(const kernel::ConvolveBackward& k) {
  const Index width = k.weight.columns;
  const auto later_gradient = [&](Index r, Index c, Index tap) {
    const Index lag = width - 1 - tap;
    return k.reaches(r, lag) ? get(k.out_gradient, r + lag, c) : 0;
  };
  fill(k.x_gradient, [&](Index r, Index c) {
    return sum_over(width,
                    [&](Index tap) { return get(k.weight, c, tap) * later_gradient(r, c, tap); });
  });
  fill(k.weight_terms, [&](Index chunk, Index element) {
    const Range rows = k.sequences.rows_of(chunk);
    return sum_over(rows.size(), [&](Index i) {
      const Index r = rows.begin + i, c = element / width;
      return get(k.x, r, c) * later_gradient(r, c, element % width);
    });
  });
}

// One value head of one sample.
class DeltaRecurrence {
 public:
  using Numbers = std::vector<double>;

  // What a token does, given the state before it.
  struct Token {
    Numbers q, k;  // Of unit length.
    double decay = 0;
    double beta = 0;
    Numbers error;  // v - (decay S)ᵀk.
  };

  DeltaRecurrence(const kernel::DeltaRule& rule, Index head)
      : dk(rule.key_size()), dv(rule.value_size()), state(dk * dv), rule_(rule), head_(head) {}

  // The first of the key head's columns.
  Index key_column() const { return head_ / rule_.group() * dk; }

  double length(const Tensor& x, Index row) const {
    const auto square = [&](Index i) { return std::pow(get(x, row, key_column() + i), 2); };
    return std::sqrt(sum_over(dk, square) + kernel::DeltaRule::epsilon);
  }

  // Xᵀ y, for an X of the state's shape.
  Numbers read(const Numbers& x, const Numbers& y) const {
    Numbers sums(dv);
    for (Index i = 0; i < dk * dv; ++i) sums[i % dv] += x[i] * y[i / dv];
    return sums;
  }

  // This head's matrix in the `index`-th set of all heads.
  Tensor state_in(const Tensor& states, Index index) const {
    return states.slice_rows(Range{0, dk}.shifted((index * rule_.value_heads() + head_) * dk));
  }
  Tensor own_state() { return Tensor::at(state.data(), DType::f64, dk, dv); }

  Token take_in(Index row) {
    const Index position = rule_.sequences.position_of(row);
    Token token{unit(rule_.x.q, row), unit(rule_.x.k, row), position == 0 ? 0.0 : 1.0};
    if (position > 0) token.decay = std::exp(get(rule_.x.log_decay, row, head_));
    if (position >= 0) token.beta = get(rule_.x.beta, row, head_);
    for (double& element : state) element = position == 0 ? 0 : element * token.decay;
    token.error = read(state, token.k);
    for (Index j = 0; j < dv; ++j)
      token.error[j] = get(rule_.x.v, row, head_ * dv + j) - token.error[j];
    for (Index i = 0; i < dk * dv; ++i)
      state[i] += token.beta * token.k[i / dv] * token.error[i % dv];
    return token;
  }

  Index dk;
  Index dv;
  Numbers state;

 private:
  Numbers unit(const Tensor& x, Index row) const {
    const double divisor = length(x, row);
    return tabulated(dk, [&](Index i) { return get(x, row, key_column() + i) / divisor; });
  }

  const kernel::DeltaRule& rule_;
  Index head_;
};

inline void run(const kernel::DeltaRule& k) {
  const kernel::Sequences& sequences = k.sequences;
  for (Index unit = 0; unit < sequences.samples * k.value_heads(); ++unit) {
    const Index sample = unit / k.value_heads(), head = unit % k.value_heads();
    DeltaRecurrence own(k, head);
    if (k.states) run(kernel::Copy{own.state_in(k.states, sample), own.own_state()});
    for (Index t = 0; t < sequences.length; ++t) {
      const Index row = sample * sequences.length + t;
      if (k.chunk_states && t % sequences.chunk_size == 0) {
        const Index chunk = sample * sequences.chunks() + t / sequences.chunk_size;
        run(kernel::Copy{own.own_state(), own.state_in(k.chunk_states, chunk)});
      }
      const std::vector<double> out = own.read(own.state, own.take_in(row).q);
      for (Index j = 0; j < own.dv; ++j)
        set(k.out, row, head * own.dv + j, out[j] / std::sqrt(own.dk));
    }
    if (k.states) run(kernel::Copy{own.own_state(), own.state_in(k.states, sample)});
  }
}

// One value head's part of the backward pass. It adds to the gradients of q and k, which are fp64.
inline void add_gradients(const kernel::DeltaRuleBackward& k, Index sample, Index head,
                          const Tensor& q_gradient, const Tensor& k_gradient) {
  using Numbers = DeltaRecurrence::Numbers;
  const Index length = k.forward.sequences.length;
  DeltaRecurrence own(k.forward, head);
  const Index dk = own.dk, dv = own.dv;
  std::vector<Numbers> states = {own.state};
  std::vector<DeltaRecurrence::Token> tokens;
  for (Index t = 0; t < length; ++t) {
    tokens.push_back(own.take_in(sample * length + t));
    states.push_back(own.state);
  }

  Numbers d_state(dk * dv);
  for (Index t = length - 1; t >= 0; --t) {
    const Index row = sample * length + t;
    const DeltaRecurrence::Token& token = tokens[t];
    Numbers d_query(dk), d_key(dk);
    for (Index i = 0; i < dk * dv; ++i) {
      const double d_out = get(k.out_gradient, row, head * dv + i % dv) / std::sqrt(dk);
      d_query[i / dv] += states[t + 1][i] * d_out;
      d_state[i] += token.q[i / dv] * d_out;
    }
    const Numbers d_write = own.read(d_state, token.k);
    set(k.gradients.beta, row, head,
        sum_over(dv, [&](Index j) { return d_write[j] * token.error[j]; }));
    for (Index j = 0; j < dv; ++j) set(k.gradients.v, row, head * dv + j, token.beta * d_write[j]);
    double d_log_decay = 0;
    for (Index i = 0; i < dk * dv; ++i) {
      const double decayed = token.decay * states[t][i], d_error = token.beta * d_write[i % dv];
      d_key[i / dv] += d_state[i] * token.beta * token.error[i % dv] - decayed * d_error;
      const double d_decayed = d_state[i] - token.k[i / dv] * d_error;
      d_log_decay += d_decayed * decayed;
      d_state[i] = d_decayed * token.decay;
    }
    set(k.gradients.log_decay, row, head, d_log_decay);

    const auto add_unscaled = [&](const Tensor& x, const Numbers& unit, const Numbers& d_unit,
                                  const Tensor& out) {
      const double along = sum_over(dk, [&](Index i) { return unit[i] * d_unit[i]; });
      const double divisor = own.length(x, row);
      for (Index i = 0; i < dk; ++i) {
        add(out, row, own.key_column() + i, (d_unit[i] - along * unit[i]) / divisor);
      }
    };
    add_unscaled(k.forward.x.q, token.q, d_query, q_gradient);
    add_unscaled(k.forward.x.k, token.k, d_key, k_gradient);
  }
}

inline void run(const kernel::DeltaRuleBackward& k) {
  const Tensor& shape = k.gradients.q;
  std::vector<double> q_sums(shape.size()), k_sums(shape.size());
  const Tensor q_gradient = Tensor::at(q_sums.data(), DType::f64, shape.rows, shape.columns);
  const Tensor k_gradient = Tensor::at(k_sums.data(), DType::f64, shape.rows, shape.columns);
  for (Index sample = 0; sample < k.forward.sequences.samples; ++sample) {
    for (Index head = 0; head < k.forward.value_heads(); ++head) {
      add_gradients(k, sample, head, q_gradient, k_gradient);
    }
  }
  run(kernel::Copy{q_gradient, k.gradients.q});
  run(kernel::Copy{k_gradient, k.gradients.k});
}

}  // namespace plait::reference
