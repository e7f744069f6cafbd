#include "launcher/generation/output.h"

#include <algorithm>
#include <cstdio>
#include <utility>

#include "core/error.h"
#include "core/file.h"
#include "core/units.h"
#include "data/json.h"
#include "data/weights/safetensors.h"
#include "kernels/host/memory.h"
#include "launcher/commands/flag_values.h"

namespace plait {

std::string new_text(const Prompt& prompt, const TokenIds& ids, const Tokenizer& tokenizer) {
  StreamDecoder decoder(tokenizer, /*continues_prompt=*/true);
  std::string text;
  for (const TokenId id : ids) {
    if (!prompt.is_chat || std::ranges::count(prompt.stop_tokens, id) == 0)
      text += decoder.push(id);
  }
  return text + decoder.finish();
}

void TextPrinter::add(TokenId id) {
  if (!std::exchange(has_started_, true)) start_text();
  if (std::ranges::count(prompts_[prompt_].stop_tokens, id) == 0)
    fmt::print("{}", decoder_.push(id));
  if (prompt_ == 0) std::fflush(stdout);
}

void TextPrinter::finish(const std::vector<TokenIds>& ids) {
  end_text();
  for (prompt_ = 1; prompt_ < ids.size(); ++prompt_) {
    for (const TokenId id : ids[prompt_]) add(id);
    end_text();
  }
  std::fflush(stdout);
}

void TextPrinter::start_text() {
  const Prompt& prompt = prompts_[prompt_];
  if (prompts_.size() > 1) fmt::print("--- {} ---\n", prompt_ + 1);
  decoder_ = StreamDecoder(tokenizer_, /*continues_prompt=*/prompt.is_chat);
  if (prompt.is_chat) return;
  const bool skips_start = prompt.ids.front() == tokenizer_.traits().start_token;
  for (const TokenId id : std::span(prompt.ids).subspan(skips_start ? 1 : 0))
    fmt::print("{}", decoder_.push(id));
}

void TextPrinter::end_text() {
  fmt::print("{}\n", decoder_.finish());
  has_started_ = false;
}

void report(const Generation& result, const std::vector<Prompt>& prompts,
            const Tokenizer& tokenizer, bool as_json) {
  Index tokens = 0;
  std::vector<std::string> texts;
  for (const TokenIds& ids : result.ids) {
    tokens += std::ssize(ids);
    texts.push_back(new_text(prompts[texts.size()], ids, tokenizer));
  }
  const double tokens_per_s = static_cast<double>(tokens) / result.seconds;
  if (as_json) {
    const Json json = {{"ids", result.ids},
                       {"text", texts},
                       {"tokens_per_s", tokens_per_s},
                       {"seconds", result.seconds},
                       {"prompt_seconds", result.prompt_seconds},
                       {"peak_memory_bytes", result.peak_memory_bytes}};
    fmt::print("{}\n", json.dump());
  } else {
    fmt::print(stderr, "{} tokens in {:.2f} s, {:.1f} tokens/s, peak memory {}\n", tokens,
               result.seconds, tokens_per_s, format_bytes(result.peak_memory_bytes));
  }
}

void require_room_for_logits(const std::filesystem::path& path) {
  require_writable("--logits", path);
  if (std::error_code ignored; !is_regular_file(path, ignored)) return;
  const InputFile file(path);
  constexpr Index length_bytes = 8;
  constexpr std::string_view opening = R"({"0":)";
  const bool holds_logits = file.size() >= length_bytes + std::ssize(opening) &&
                            file.read(length_bytes, opening.size()) == opening;
  if (file.size() > 0 && !holds_logits) {
    refuse("--logits is {}, which exists and holds no logits. Name another file.", path.string());
  }
}

void require_memory_for_logits(const std::vector<Prompt>& prompts, Index vocabulary) {
  Index rows = 0;
  for (const Prompt& prompt : prompts)
    rows += prompt.max_new_tokens > 0 ? prompt.max_new_tokens : std::ssize(prompt.ids);
  const Index bytes = rows * vocabulary * size_of(DType::f32);
  if (const Index available = available_host_memory(); bytes > available) {
    refuse(
        "not enough memory: --logits may come to {}, but {} is free. Use fewer prompts, or a "
        "lower --max-new-tokens.",
        format_bytes(bytes), format_bytes(available));
  }
}

void write_logits(const std::filesystem::path& path, const std::vector<std::vector<float>>& logits,
                  Index vocabulary) {
  std::vector<SafetensorsWriter::Entry> entries;
  entries.reserve(logits.size());
  for (const std::vector<float>& rows : logits) {
    entries.push_back(
        {std::to_string(entries.size()), DType::f32, {std::ssize(rows) / vocabulary, vocabulary}});
  }
  SafetensorsWriter file(path, std::move(entries));
  for (const std::vector<float>& rows : logits) file.append(rows);
  file.commit();
}

}  // namespace plait
