#pragma once

// The files that travel with a model's weights, from its source through checkpoints to an export.

#include <filesystem>
#include <map>
#include <string>
#include <string_view>
#include <vector>

namespace plait {

constexpr std::string_view model_config_name = "config.json";
constexpr std::string_view generation_config_name = "generation_config.json";
constexpr std::string_view tokenizer_config_name = "tokenizer_config.json";

// Their bytes, by their paths within a folder.
using SideFiles = std::map<std::string, std::string, std::less<>>;

// Those that Plait itself reads beside config.json, as far as `folder` has them: the tokenizer's,
// the chat templates and generation_config.json.
std::vector<std::filesystem::path> side_files_in(const std::filesystem::path& folder);

// All files of a Hugging Face folder but its weights. Of a checkpoint, those of its run's source.
SideFiles read_side_files(const std::filesystem::path& folder);
// Only a tokenizer's and its templates. `source` is a folder, or a tokenizer.json of another name.
SideFiles read_tokenizer_files(const std::filesystem::path& source);

// Both remove the old tokenizer or template from every file that has it.
void replace_tokenizer(SideFiles& files, const SideFiles& tokenizer);
void replace_chat_template(SideFiles& files, const std::string& text);

// Unless a file names the tokenizer's class, Transformers guesses it from the model's family. It
// would then split text wrongly for, say, a Llama that was trained with GPT-2's tokenizer. So this
// names it in config.json, if there is one.
void name_tokenizer_class(SideFiles& files);
// Version 4's generic class makes token_type_ids, which a model's generate() refuses.
void leave_out_token_types(SideFiles& files);
// Makes tokenizer_config.json mean, in any folder, the class that it means in `folder`.
void settle_tokenizer_class(SideFiles& files, const std::filesystem::path& folder);
// Changes the keys that say how long a text may be, where they give the old limit.
void change_length(SideFiles& files, int from, int to);

// A checkpoint is no Hugging Face folder. It has the files that Plait reads, with the tokenizer's
// class as it was in `tokenizer_folder`, and under source/ whatever else an export needs.
SideFiles as_in_checkpoint(const SideFiles& files, const std::filesystem::path& tokenizer_folder);

void write_side_files(const SideFiles& files, const std::filesystem::path& folder);

}  // namespace plait
