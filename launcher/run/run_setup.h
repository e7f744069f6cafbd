#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <vector>

#include "core/dtype.h"
#include "models/lora/settings.h"
#include "parallel/layout.h"
#include "plait/model_type.h"

namespace plait {

// What a config became once the model, the data and the ranks were known.
struct RunSetup {
  ModelConfig model;
  Index parameters = 0;
  Index trained_parameters = 0;
  std::vector<std::filesystem::path> train_files;  // None for the built-in corpus.
  Index train_tokens = 0;
  Index validation_tokens = 0;
  Layout layout;
  Index steps = 0;
  bool is_counted_in_epochs = false;
  int global_batch = 1;
  int sequence = 1;
  int micro_batch = 1;
  std::string device;              // As `train.device` spells it.
  std::string device_description;  // For people.
  DType precision = DType::f32;
  std::optional<double> peak_tflops = {};  // Of one device, where it is known.
  std::string exact_kind;                  // As in Capabilities.
  int threads = 1;
  std::string objective;
  LoraSettings lora;
  std::string packing;  // For people. Empty if there is nothing to say.
  std::string packing_mode = "stream";
  std::string source_table = {};  // For people. Empty unless the data has weights.
};

}  // namespace plait
