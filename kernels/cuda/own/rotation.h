#pragma once

#include "core/kernels/embeddings.h"
#include "kernels/cuda/simt/matrix.h"

namespace plait::cuda::own {

// The rotations of eight adjacent pairs of features.
struct Angles {
  Vec8<float> cosines, sines;
  float direction;

  // The first or the second feature of a pair once it is turned, given that feature and the other.
  PLAIT_DEVICE float turn(int pair, bool second, float own, float other) const {
    return own * cosines[pair] + other * (sines[pair] * (second ? direction : -direction));
  }
};

// A kernel::Rotate's table. If null, it has no pairs.
struct Rotation {
  Matrix<float> cosines, sines;
  int pairs = 0;
  float direction = 1;

  static Rotation of(const kernel::Rotate& k) {
    return {Matrix<float>::of(k.angles.slice_columns({0, k.pairs()})),
            Matrix<float>::of(k.angles.slice_columns({k.pairs(), k.angles.columns})),
            static_cast<int>(k.pairs()), k.inverse ? -1.0F : 1.0F};
  }

  PLAIT_DEVICE Angles angles(Index token, int first_pair) const {
    return {cosines.load(token, first_pair), sines.load(token, first_pair), direction};
  }

  // Whether `turn_across_lanes` can do it: each vector's partners must be another whole vector.
  static bool suits_lanes(const kernel::Rotate& k) {
    return !k.interleaved && k.pairs() % vec_size == 0;
  }

  // For a head whose vectors adjacent lanes hold, each at its `column`. The whole warp calls it.
  template <class T>
  PLAIT_DEVICE Vec8<T> turn_across_lanes(const Vec8<T>& own, Index token, int column) const {
    if (pairs == 0) return own;
    const bool turns = column < 2 * pairs, second = column >= pairs;
    const int distance = turns ? (second ? -pairs : pairs) / vec_size : 0;
    const Vec8<T> other = shuffle(own, lane_index() + distance);
    if (!turns) return own;
    const Angles by = angles(token, second ? column - pairs : column);
    return Vec8<T>::of([&](int i) { return by.turn(i, second, own[i], other[i]); });
  }
};

}  // namespace plait::cuda::own
