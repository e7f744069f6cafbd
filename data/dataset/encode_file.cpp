#include "data/dataset/encode_file.h"

#include <algorithm>
#include <deque>
#include <future>
#include <thread>

#include "core/error.h"
#include "data/chat/chat_template.h"
#include "data/dataset/containers.h"
#include "data/dataset/record.h"
#include "data/dataset/text_reader.h"
#include "data/dataset/token_file.h"

namespace plait {
namespace {

namespace fs = std::filesystem;
using Ids = std::vector<TokenId>;

struct EncodedPart {
  Ids ids;
  EncodedRecords records;
};

// Cuts a text into parts that can be tokenized by themselves, on any thread.
class TextParts {
 public:
  struct Part {
    std::string text;
    Index first_line = 1;
    bool is_first = true;
  };

  TextParts(const fs::path& path, const Tokenizer& tokenizer, const EncodeOptions& options)
      : name_(path.string()), reader_(path), tokenizer_(tokenizer), bytes_(options.part_bytes) {}

  Index position() const { return reader_.position(); }

  std::optional<Part> next() {
    if (reader_.at_end()) return std::nullopt;
    std::size_t cut = 0;
    while (cut == 0 && !reader_.at_end()) {
      const Index held = std::ssize(rest_.text);
      if (held >= max_uncut_bytes) {
        refuse(
            "{}:{}: a stretch that this tokenizer cannot cut is longer than the limit of {} MiB. "
            "Split it into shorter JSON Lines records.",
            name_, rest_.first_line, max_uncut_bytes >> 20);
      }
      // Doubling keeps the search for a cut linear.
      reader_.read(std::min(std::max(bytes_, held), max_uncut_bytes - held), rest_.text);
      if (!reader_.at_end()) cut = tokenizer_.last_cut(rest_.text);
    }
    Part part = std::exchange(rest_, {.is_first = false});
    if (cut > 0) {
      rest_.text = part.text.substr(cut);
      part.text.resize(cut);
    }
    rest_.first_line = part.first_line + std::ranges::count(part.text, '\n');
    return part;
  }

  EncodedPart encode(const Part& part) const {
    if (!tokenizer_.traits().is_bytes) require_utf8(part.text, name_, part.first_line);
    Ids ids;
    at_place(name_, [&] { tokenizer_.encode_part(part.text, part.is_first, ids); });
    return {std::move(ids)};
  }

 private:
  std::string name_;
  TextReader reader_;
  const Tokenizer& tokenizer_;
  Index bytes_;
  Part rest_;
};

// Groups records into parts that can be tokenized on any thread.
class RecordParts {
 public:
  using Part = std::vector<Record>;

  RecordParts(const fs::path& path, DataFormat format, const Tokenizer& tokenizer,
              const EncodeOptions& options)
      : name_(path.string()),
        reader_(open_records(path, format, options.records, options.part_bytes)),
        tokenizer_(tokenizer),
        options_(options) {}

  Index position() const { return reader_->position(); }

  std::optional<Part> next() {
    Part part;
    for (Index bytes = 0; bytes < options_.part_bytes;
         bytes += part.back().bytes + sizeof(Record)) {
      std::optional<Record> record = reader_->next();
      if (!record) break;
      part.push_back(std::move(*record));
    }
    return part.empty() ? std::nullopt : std::optional(std::move(part));
  }

  EncodedPart encode(Part part) const {
    EncodedPart encoded;
    for (Record& record : part) {
      const std::string place = place_of(record, name_);
      const std::vector<Document> documents =
          to_documents(std::move(record), name_, options_.records);
      at_place(place, [&] {
        std::vector<Ids> parts;
        for (const Document& document : documents) {
          parts.push_back(document.conversation ? encode_conversation(*document.conversation)
                                                : encode_document(document));
          encoded.records.has_conversations |= document.conversation.has_value();
        }
        if (parts.size() == 2) parts = lay_out_pair(std::move(parts[0]), std::move(parts[1]));
        for (const Ids& ids : parts) {
          encoded.ids.insert(encoded.ids.end(), ids.begin(), ids.end());
          encoded.records.lengths.push_back(static_cast<std::int32_t>(ids.size()));
        }
      });
    }
    return encoded;
  }

 private:
  // The three parts that TokenLayout::has_preferences describes.
  std::vector<Ids> lay_out_pair(Ids chosen, Ids rejected) const {
    if (chosen == rejected) refuse("its two answers come to the same tokens, so nothing to learn.");
    // Nothing predicts a document's first token. A token after the pair lets the model see its
    // last one, since a record's last token is only a target.
    chosen.front() |= no_loss_bit;
    rejected.front() |= no_loss_bit;
    rejected.push_back(no_loss_bit);
    // The prompt's last token predicts the first of each answer, so each keeps its own.
    const auto is_prompt = [](TokenId a, TokenId b) { return a == b && (a & no_loss_bit) != 0; };
    const Index prompt = std::ranges::mismatch(chosen, rejected, is_prompt).in1 - chosen.begin();
    const Index shared = options_.records.shares_prompts ? std::max<Index>(0, prompt - 1) : 0;
    return {{chosen.begin(), chosen.begin() + shared},
            {chosen.begin() + shared, chosen.end()},
            {rejected.begin() + shared, rejected.end()}};
  }

  void require_loss_mask(std::string_view what) const {
    if (options_.allow_prompts) return;
    refuse("{}, but a token file has no loss mask. Give this file to data.train as it is.", what);
  }

  Ids encode_conversation(const Conversation& conversation) const {
    require_loss_mask("is a conversation");
    const RecordOptions& records = options_.records;
    if (!records.chat_template) refuse("{}", records.why_no_template);
    auto [ids, counted] = records.chat_template->encode(conversation, tokenizer_);
    for (std::size_t i = 0; i < ids.size(); ++i) ids[i] |= counted[i] ? 0 : no_loss_bit;
    return ids;
  }

  // A document that has its start token or its end-of-text already gets no second one.
  Ids encode_document(const Document& document) const {
    if (document.prompt) require_loss_mask("has a prompt and a completion");
    Ids ids;
    if (document.prompt) tokenizer_.encode_part(*document.prompt, /*is_first=*/true, ids);
    Index prompt_size = std::ssize(ids);
    if (prompt_size > 0) {
      tokenizer_.encode_continuation(document.text, ids);
    } else {
      tokenizer_.encode_part(document.text, /*is_first=*/true, ids);
    }

    const std::optional<TokenId> start = tokenizer_.traits().start_token;
    const TokenId end = end_of_text();
    const bool has_start = !ids.empty() && ids.front() == start;
    const bool has_end = std::ssize(ids) > Index{has_start} && ids.back() == end;
    if (start && !has_start) {
      ids.insert(ids.begin(), *start);
      ++prompt_size;
    }
    if (!has_end) ids.push_back(end);
    if (document.prompt) {
      for (TokenId& id : std::span(ids).first(std::max<Index>(prompt_size, start ? 1 : 0))) {
        id |= no_loss_bit;
      }
    }
    return ids;
  }

  TokenId end_of_text() const {
    if (options_.records.end_of_text) return *options_.records.end_of_text;
    if (tokenizer_.traits().end_of_text) return *tokenizer_.traits().end_of_text;
    refuse(
        "each record ends with the end-of-text token, but the tokenizer has none. Name it as "
        "eos_token in tokenizer_config.json, or give its id as data.end_of_text.");
  }

  std::string name_;
  std::unique_ptr<RecordReader> reader_;
  const Tokenizer& tokenizer_;
  const EncodeOptions& options_;
};

// This thread reads the parts and passes on their ids, while others tokenize them.
template <class Parts>
EncodedRecords encode_parts(const fs::path& path, Parts parts, const EncodeOptions& options,
                            const std::function<void(std::span<const TokenId>)>& sink) {
  struct Job {
    std::future<EncodedPart> part;
    Index file_position;
  };

  const Index file_size = InputFile(path).size();
  const std::string task = tokenizing_task(path);
  const std::size_t threads =
      options.threads > 0 ? options.threads : std::max(1U, std::thread::hardware_concurrency());
  // With one part more than there are threads, no core idles while this one reads and writes.
  const std::size_t max_jobs = threads == 1 ? 1 : threads + 1;
  std::deque<Job> jobs;
  EncodedRecords all;
  const auto finish_job = [&] {
    const auto [ids, records] = jobs.front().part.get();
    sink(ids);
    all.lengths.insert(all.lengths.end(), records.lengths.begin(), records.lengths.end());
    all.has_conversations |= records.has_conversations;
    const Index done = std::min(jobs.front().file_position, file_size - 1);
    if (options.progress) options.progress(task, done, file_size);
    jobs.pop_front();
  };
  while (std::optional part = parts.next()) {
    jobs.push_back({std::async(std::launch::async, &Parts::encode, &parts, std::move(*part)),
                    parts.position()});
    if (jobs.size() == max_jobs) finish_job();
  }
  while (!jobs.empty()) finish_job();
  if (options.progress) options.progress(task, file_size, file_size);
  return all;
}

}  // namespace

std::string tokenizing_task(const fs::path& path) {
  return "Tokenizing " + path.filename().string();
}

EncodedRecords encode_file(const fs::path& path, const Tokenizer& tokenizer,
                           const EncodeOptions& options,
                           const std::function<void(std::span<const TokenId>)>& sink) {
  const DataFormat format = inspect_format(path, options.records);
  if (holds_records(format)) {
    return encode_parts(path, RecordParts(path, format, tokenizer, options), options, sink);
  }
  return encode_parts(path, TextParts(path, tokenizer, options), options, sink);
}

}  // namespace plait
