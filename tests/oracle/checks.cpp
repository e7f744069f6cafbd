#include "tests/oracle/checks.h"

#include <algorithm>
#include <cmath>
#include <string_view>

#include <gtest/gtest.h>

#include "data/json.h"
#include "data/weights/safetensors.h"
#include "data/weights/weight_folder.h"
#include "data/words.h"
#include "tests/support/program.h"

namespace plait::testing {
namespace {

namespace fs = std::filesystem;

// Transformers 5 gathers version 4's keys for rotary positions into its rope_parameters.
Json rope_parameters_of(const Json& config) {
  const auto unscaled = [](const Json& theta) {
    return Json{{"rope_type", "default"}, {"rope_theta", theta}};
  };
  Json rope = unscaled(config.value("rope_theta", config.value("rotary_emb_base", Json())));
  if (!config.at("rope_scaling").is_null()) rope.update(config["rope_scaling"]);
  for (const char* key : {"partial_rotary_factor", "rotary_pct"}) {
    if (config.contains(key)) rope["partial_rotary_factor"] = config[key];
  }
  if (!config.contains("rope_local_base_freq")) return rope;
  return {{"full_attention", rope},
          {"sliding_attention", unscaled(config["rope_local_base_freq"])}};
}

// Transformers also has two names for one GELU.
Json config_in(const fs::path& folder) {
  Json config = read_json(folder / "config.json");
  if (config.contains("rope_scaling")) config["rope_parameters"] = rope_parameters_of(config);
  for (Json& value : config) {
    if (value == "gelu_pytorch_tanh") value = "gelu_new";
  }
  config.erase("transformers_version");
  return config;
}

}  // namespace

std::vector<float> values_of(const StoredTensor& tensor) {
  if (tensor.shape.size() > 2) {
    std::vector<float> all;
    for (Index index = 0; index < tensor.shape[0]; ++index) {
      for (const float value : values_of(tensor.at(index))) all.push_back(value);
    }
    return all;
  }
  const Index rows = tensor.shape.size() == 2 ? tensor.shape[0] : 1;
  std::vector<float> values(rows * tensor.shape.back());
  tensor.read({{0, rows}, {0, tensor.shape.back()}}, values);
  return values;
}

double largest_difference(std::span<const float> ours, std::span<const float> theirs) {
  if (ours.size() != theirs.size()) return INFINITY;
  double largest = 0;
  for (std::size_t i = 0; i < ours.size(); ++i) {
    const double difference = std::abs(ours[i] - theirs[i]);
    if (std::isnan(difference)) return INFINITY;
    largest = std::max(largest, difference);
  }
  return largest;
}

std::vector<float> logits_in(const fs::path& file) {
  std::vector<float> logits;
  for (const auto& [prompt, tensor] : open_safetensors(file)) {
    for (const float logit : values_of(tensor)) logits.push_back(logit);
  }
  return logits;
}

std::vector<float> expected_logits(const fs::path& model, const std::string& state) {
  return values_of(open_safetensors(model / "logits.safetensors").at(state));
}

Command training_arguments(const fs::path& model, const fs::path& run) {
  return {"train",
          source_path("tests/oracle/train.yaml"),
          "model.pretrained=" + model.string(),
          "data.train=" + source_path("tests/oracle/tokens.bin").string(),
          "train.threads=1",
          "output=" + run.string()};
}

void expect_curve(const fs::path& run, const fs::path& model) {
  const Json expected = read_json(model / "expected.json");
  const std::string metrics = read_text(run / "metrics.jsonl", max_json_bytes);
  std::string_view rest = metrics;
  for (const Json& theirs : expected["steps"]) {
    const Json ours = parse_json(take_line(rest), "metrics.jsonl");
    for (const auto& [key, value] : theirs.items()) {
      EXPECT_NEAR(ours.at(key), value, 1e-5) << key << " at step " << ours.at("step");
    }
  }
  EXPECT_EQ(rest, "");
}

void expect_same_model(const fs::path& exported, const fs::path& model) {
  const StoredTensors ours = open_weight_folder(exported);
  const StoredTensors theirs = open_weight_folder(model);
  EXPECT_EQ(ours.size(), theirs.size());
  for (const auto& [name, tensor] : theirs) {
    ASSERT_TRUE(ours.contains(name)) << name;
    EXPECT_EQ(ours.at(name).shape, tensor.shape) << name;
    EXPECT_EQ(largest_difference(values_of(ours.at(name)), values_of(tensor)), 0) << name;
  }

  // A null stands for a size that Transformers derives, and that the export may spell out.
  const Json our_config = config_in(exported);
  const Json their_config = config_in(model);
  const Json needed = read_json(model / "expected.json")["needed_keys"];
  for (const auto& [key, value] : their_config.items()) {
    if (!our_config.contains(key)) {
      EXPECT_EQ(std::count(needed.begin(), needed.end(), key), 0) << key << " is missing";
    } else if (!value.is_null()) {
      EXPECT_EQ(our_config[key], value) << key;
    }
  }
}

}  // namespace plait::testing
