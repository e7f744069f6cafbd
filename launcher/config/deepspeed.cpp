#include <algorithm>

#include "core/error.h"
#include "data/words.h"
#include "launcher/config/keys.h"

namespace plait {
namespace {

struct Counterpart {
  std::string_view theirs;  // A key, or a key with one value: "fp16.enabled=true".
  std::string_view ours;    // A key that takes the same value, a key with its value, or nothing.
  std::string_view remark;
};

// A key takes the first that fits it.
constexpr Counterpart counterparts[] = {
    {"train_batch_size", "train.global_batch"},
    {"train_micro_batch_size_per_gpu", "train.micro_batch"},
    {"gradient_accumulation_steps", "",
     "follows from train.global_batch, which is this x the micro-batch x the data ranks"},
    {"gradient_clipping", "optimizer.clip_norm"},
    {"zero_optimization.stage", "parallel.data.zero"},
    {"zero_optimization.offload_optimizer.device=cpu", "optimizer.offload=true"},
    {"zero_optimization.offload_optimizer.device=none", "optimizer.offload=false"},
    {"tensor_parallel.autotp_size", "parallel.tensor.size"},
    {"tensor_parallel.tp.tp_size", "parallel.tensor.size"},
    {"tensor_parallel.tp.tp_grain_size", "parallel.tensor.grain"},
    {"pipeline.stages", "parallel.pipeline.size"},
    {"pipeline.activation_checkpoint_interval=0", "parallel.recompute=0"},
    {"pipeline.activation_checkpoint_interval", "parallel.recompute=1"},
    {"bf16.enabled=true", "train.precision=bf16"},
    {"fp16.enabled=true", "train.precision=bf16", "Plait has no fp16, and needs no loss scale"},
    {"bf16.enabled", "", "see train.precision"},
    {"fp16.enabled", "", "see train.precision"},
    {"optimizer.type=adam", "", "AdamW is Plait's default"},
    {"optimizer.type=adamw", "", "AdamW is Plait's default"},
    {"optimizer.type=muon", "optimizer.type=muon"},
    {"optimizer.params.lr", "optimizer.lr"},
    {"optimizer.params.betas", "optimizer.betas"},
    {"optimizer.params.eps", "optimizer.eps"},
    {"optimizer.params.weight_decay", "optimizer.weight_decay"},
    {"scheduler.type=warmuplr", "optimizer.decay=constant"},
    {"scheduler.type=warmupdecaylr", "optimizer.decay=linear"},
    {"scheduler.type=warmupcosinelr", "optimizer.decay=cosine"},
    {"scheduler.params.warmup_max_lr", "optimizer.lr"},
    {"scheduler.params.warmup_num_steps", "optimizer.warmup_steps", "Plait's warm-up is linear"},
    {"scheduler.params.total_num_steps", "optimizer.decay_steps"},
    {"wall_clock_breakdown", "train.profile"},
};

// `optimizer` is a section of both.
bool is_deepspeeds(const Yaml& root) {
  const auto has_any = [&](std::initializer_list<std::string_view> keys, bool as_section) {
    return std::ranges::any_of(root.items, [&](const Yaml& item) {
      return std::ranges::count(keys, item.key) > 0 &&
             (!as_section || item.kind == Yaml::Kind::map);
    });
  };
  return !has_any({"model", "data", "parallel", "train"}, /*as_section=*/true) &&
         (has_any({"train_batch_size", "train_micro_batch_size_per_gpu", "zero_optimization",
                   "gradient_clipping", "steps_per_print", "wall_clock_breakdown"},
                  /*as_section=*/false) ||
          has_any({"fp16", "bf16"}, /*as_section=*/true));
}

std::string in_our_words(const Counterpart& counterpart, const Yaml& value) {
  const auto& [theirs, ours, remark] = counterpart;
  if (ours.empty()) return fmt::format("({})", remark);
  std::string words(ours);
  if (ours.find('=') == std::string_view::npos) {
    // Transformers fills in an "auto" from its own arguments.
    words +=
        value.text == "auto" ? " (your TrainingArguments have the value)" : "=" + yaml_line(value);
  }
  return remark.empty() ? words : fmt::format("{} ({})", words, remark);
}

struct Answer {
  std::string lines;
  std::string without_counterpart;

  void add(const Yaml& value, const std::string& key) {
    if (value.kind == Yaml::Kind::map) {
      for (const Yaml& item : value.items) add(item, key + "." + item.key);
      return;
    }
    const std::string setting = key + "=" + lower_case(value.text);
    const auto* found = std::ranges::find_if(counterparts, [&](const Counterpart& counterpart) {
      return counterpart.theirs == key || counterpart.theirs == setting;
    });
    if (found != std::end(counterparts)) {
      lines += fmt::format("  {:<40} {:.200}\n", key, in_our_words(*found, value));
    } else {
      without_counterpart += (without_counterpart.empty() ? "" : ", ") + key;
    }
  }
};

}  // namespace

void refuse_if_deepspeed(const Yaml& root) {
  if (!is_deepspeeds(root)) return;
  Answer answer;
  for (const Yaml& item : root.items) answer.add(item, item.key);
  if (!answer.without_counterpart.empty()) {
    answer.lines +=
        fmt::format("These have no counterpart: {:.2000}.\n", answer.without_counterpart);
  }
  refuse(
      "{}: is a DeepSpeed config. Write a YAML file with Plait's keys:\n{}It also needs `model` "
      "and `data`. See docs/migrating.md.",
      root.place, answer.lines);
}

}  // namespace plait
