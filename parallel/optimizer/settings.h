#pragma once

#include <cstdint>
#include <optional>

namespace plait {

enum class Decay { constant, linear, cosine };

enum class OptimizerType { adamw, muon };

// An optimizer with global-norm clipping, and the course of its learning rate.
struct OptimizerSettings {
  double lr = 3e-4;
  double min_lr = 0;
  std::int64_t warmup_steps = 0;
  Decay decay = Decay::cosine;
  std::int64_t decay_steps = 0;
  std::optional<std::int64_t> cooldown_steps = {};  // None: all the steps after the warm-up.
  double beta1 = 0.9;
  double beta2 = 0.95;
  double eps = 1e-8;
  double weight_decay = 0.1;
  double clip_norm = 1;  // 0: off.
  OptimizerType type = OptimizerType::adamw;
  bool offload = false;         // The fp32 weights and the slots lie in the host's memory.
  double router_bias_rate = 0;  // How far a step moves each Router's choice bias.
};

// The learning rate of `step`, counted from 1.
double learning_rate(const OptimizerSettings& settings, std::int64_t step);

}  // namespace plait
