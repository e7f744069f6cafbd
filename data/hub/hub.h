#pragma once

#include <filesystem>
#include <string>

#include "core/reporter.h"

namespace plait {

enum class HubFiles {
  config,     // config.json
  tokenizer,  // that, if there is one, and the tokenizer's files
  model,      // those, and the weights: safetensors if there are any, else pytorch_model.bin
  adapter,    // a PEFT adapter's config and weights, and any tokenizer's files
};

// The folder that `source` means: itself if it exists, else the Hugging Face cache's copy of the
// model of that name, such as openai-community/gpt2, or NAME@REVISION for a branch, tag or commit.
// Files that the cache lacks are downloaded, once however many processes ask at the same time.
std::filesystem::path local_folder(const std::string& source, HubFiles files,
                                   const Reporter& reporter = {});

}  // namespace plait
