#include "tests/checkpoint/tiny_run.h"

#include <algorithm>
#include <chrono>
#include <thread>

#include <gmock/gmock.h>

#include "core/file.h"
#include "launcher/run/metrics.h"

namespace plait::testing {

namespace fs = std::filesystem;

Job layout(int data, int pipeline, int tensor, const Command& more) {
  Job job{data * pipeline * tensor, more};
  job.overrides.push_back(fmt::format("parallel.pipeline.size={}", pipeline));
  job.overrides.push_back(fmt::format("parallel.tensor.size={}", tensor));
  return job;
}

State read_state(const fs::path& checkpoint) {
  State state;
  const Checkpoint source(checkpoint);
  for (const auto& [name, tensor] : read_checkpoint_index(checkpoint).tensors) {
    const Parameter whole{name.substr(0, name.find(':')), tensor.rows, tensor.columns};
    const std::string slot = name.substr(name.find(':') + 1);
    const StateKind kind = slot == name ? StateKind::weight : StateKind{slot};
    state[name].resize(whole.size());
    source.reader(kind)(whole, whole.whole(), state[name]);
  }
  return state;
}

std::string write_rank_file(const fs::path& folder, int rank,
                            const std::vector<CheckpointPiece>& pieces, const BlockValues& values) {
  CheckpointFileWriter writer(folder, rank, pieces);
  for (const CheckpointPiece& piece : pieces) {
    for (const Region& block : blocks_of_piece(piece.region)) writer.append(values(piece, block));
  }
  return writer.commit();
}

void write_index_text(const fs::path& checkpoint, const std::string& body) {
  write_file(
      checkpoint / checkpoint_index_name,
      fmt::format("{},\"xxh3\":\"{:016x}\"}}\n", body, checksum(std::as_bytes(std::span(body)))));
}

void edit_index(const fs::path& checkpoint, std::string_view from, std::string_view to) {
  std::string text = read_text(checkpoint / checkpoint_index_name, 1 << 24);
  text.resize(text.rfind(",\"xxh3\":"));
  write_index_text(checkpoint, text.replace(text.rfind(from), from.size(), to));
}

std::map<std::string, std::string> files_in(const fs::path& folder) {
  std::map<std::string, std::string> files;
  for (const fs::path& path : fs::recursive_directory_iterator(folder)) {
    if (is_regular_file(path)) files[path] = InputFile(path).read(0, file_size(path));
  }
  return files;
}

void await(const std::function<bool()>& condition, const Process& process) {
  while (process.running() && !condition()) {
    std::this_thread::sleep_for(std::chrono::milliseconds(3));
  }
}

TinyRun::TinyRun() {
  std::string text;
  for (int n = 0; text.size() < 8 * 40; ++n) text += fmt::format("{} squared is {}. ", n, n * n);
  scratch_.write("corpus.txt", text.substr(0, 8 * 40 + 1));
  scratch_.write("tiny.yaml", R"(
model: {layers: 3, hidden: 18, heads: 3, vocab: 259, dropout: 0.1}
data: {seq_len: 8}
parallel: {tensor: {grain: 16}, timeout_s: 120}
train: {global_batch: 6, device: cpu, threads: 1}
optimizer: {lr: 2.0e-3, warmup_steps: 7, decay_steps: 200}
)");
}

fs::path TinyRun::checkpoint(Index step) const { return folder() / checkpoint_name(step); }

Command TinyRun::arguments(Index steps, const Job& job) const {
  Command arguments = {scratch_ / "tiny.yaml", "data.train=" + (scratch_ / "corpus.txt").string(),
                       "output=" + folder().string(), fmt::format("train.steps={}", steps)};
  arguments.insert(arguments.end(), job.overrides.begin(), job.overrides.end());
  return arguments;
}

Command TinyRun::command(Index steps, const Job& job) const {
  Command words = arguments(steps, job);
  words.insert(words.begin(), "train");
  return plait_command(words, job.ranks);
}

Outcome TinyRun::train(Index steps, const Job& job) const {
  Outcome outcome = attempt(steps, job);
  EXPECT_EQ(outcome.status, 0) << outcome.err;
  return outcome;
}

std::string TinyRun::with_tokenizer() const {
  // GPT-2 spells a printable byte as itself, and the others from U+0100 on.
  std::string vocabulary = R"({"sq": 256, "<|endoftext|>": 257)";
  for (int byte = 0, unprintable = 256; byte < 256; ++byte) {
    const bool is_printable = (byte > 32 && byte < 127) || (byte > 160 && byte != 173);
    vocabulary += fmt::format(R"(, "\u{:04x}": {})", is_printable ? byte : unprintable++, byte);
  }
  scratch_.write("tokenizer/vocab.json", vocabulary + "}");
  scratch_.write("tokenizer/merges.txt", "s q\n");
  return "data.tokenizer=" + (scratch_ / "tokenizer").string();
}

std::vector<StepMetrics> TinyRun::metrics() const { return read_metrics(folder()); }

Index TinyRun::saved_step() const {
  const std::vector<fs::path> folders = checkpoints_in(folder());
  return folders.empty() ? 0 : step_of_checkpoint(folders.front()).value();
}

std::vector<std::string> TinyRun::checkpoints() const {
  std::vector<std::string> names;
  for (const fs::path& entry : fs::directory_iterator(folder())) {
    const std::string name = entry.filename();
    if (name.starts_with("step-") || name.starts_with(".")) names.push_back(name);
  }
  std::ranges::sort(names);
  return names;
}

void TinyRun::await_step(Index step, const Process& process) const {
  const auto lines = [&] {
    const bool started = exists(folder() / metrics_file_name);
    return started ? std::ranges::count(scratch_.read("run/metrics.jsonl"), '\n') : -1;
  };
  await([&] { return lines() >= step; }, process);
}

void expect_curve(const std::vector<StepMetrics>& actual, const std::vector<StepMetrics>& expected,
                  Index steps, double tolerance) {
  ASSERT_EQ(std::ssize(actual), steps);
  ASSERT_GE(std::ssize(expected), steps);
  for (Index i = 0; i < steps; ++i) {
    ASSERT_EQ(actual[i].step, i + 1);
    ASSERT_EQ(actual[i].lr, expected[i].lr) << "step " << i + 1;
    ASSERT_NEAR(actual[i].loss, expected[i].loss, tolerance) << "step " << i + 1;
    ASSERT_NEAR(actual[i].grad_norm / expected[i].grad_norm, 1, tolerance) << "step " << i + 1;
  }
}

void expect_error(const Outcome& outcome, int status, const std::vector<std::string>& parts) {
  EXPECT_EQ(outcome.status, status);
  EXPECT_EQ(count_occurrences(outcome.err, "error: "), 1) << outcome.err;
  for (const std::string& part : parts) EXPECT_THAT(outcome.err, ::testing::HasSubstr(part));
}

}  // namespace plait::testing
