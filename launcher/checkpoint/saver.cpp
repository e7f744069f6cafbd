#include "launcher/checkpoint/saver.h"

#include <chrono>
#include <utility>

#include "core/clock.h"
#include "core/reporter.h"
#include "core/units.h"
#include "parallel/ranks/tree.h"

namespace plait {
namespace {

using namespace std::chrono_literals;

constexpr Index small_buffer_size = 1 << 20;
constexpr Index smallest_page = 4096;
constexpr double longest_silence_s = 600;

}  // namespace

Saver::Saver(Executor& executor, ProcessGroup& ranks, const CheckpointStore& store,
             SideFiles side_files)
    : executor_(executor), ranks_(ranks), store_(store), side_files_(std::move(side_files)) {
  for (const Shard& shard : executor.program().shards) {
    const Parameter& parameter = executor.program().parameters[shard.parameter];
    if (!shard.primary || shard.region.empty() || !parameter.storage.is_saved) continue;
    std::vector<Slot> lasting = shard.slots;
    lasting.insert(lasting.begin(), {StateKind::weight, shard.weight});
    for (const auto& [kind, tensor] : lasting) {
      pieces_.push_back({&parameter, kind, shard.region});
      for (const Region& block : blocks_of_piece(shard.region)) {
        blocks_.push_back(tensor.slice(block.within(shard.region)));
        state_size_ += block.size();
        largest_block_ = std::max(largest_block_, block.size());
      }
    }
  }
}

Index Saver::checkpoint_bytes() const {
  // Each block is listed in its file's header, the table and the index. Files end within a page.
  constexpr Index listing_bytes = 320;
  Index own = copy_bytes() + std::ssize(blocks_) * listing_bytes + 2 * smallest_page;
  for (const auto& [name, bytes] : side_files_) own += round_up(std::ssize(bytes), smallest_page);
  return all_reduce(ranks_, own, std::plus());
}

bool Saver::reserve_copy(Index spare_bytes) {
  const auto holds_for_all = [&](bool own) { return all_reduce(ranks_, own, std::logical_and()); };
  if (!holds_for_all(copy_bytes() <= spare_bytes)) return false;
  bool allocated = true;
  try {
    copy_ = executor_.device().allocate_host(std::max<Index>(1, copy_bytes()));
  } catch (const RunError&) {
    allocated = false;  // A GPU's driver can pin less memory than the host has.
  }
  if (!holds_for_all(allocated)) {
    copy_.reset();
    return false;
  }
  writer_ = std::async(std::launch::async, &Saver::touch_copy, this);
  return true;
}

// On the writing thread. Otherwise the first save waits for a fault on each page.
void Saver::touch_copy() {
  auto* const bytes = static_cast<std::byte*>(copy_.get());
  for (Index at = 0; at < copy_bytes() && !abandoned_; at += smallest_page) bytes[at] = {};
}

void Saver::start(CheckpointInfo info, Hooks hooks) {
  finish();
  info_ = std::move(info);
  hooks_ = std::move(hooks);
  draft_ = first_text(ranks_, ranks_.rank() == 0 ? store_.make_draft().string() : "");
  await_writer();  // It may still be touching the copy.
  phase_ = Phase::files;
  if (copy_) return copy_and_write(std::span(static_cast<float*>(copy_.get()), state_size_));
  small_buffer_.resize(std::min(state_size_, std::max(small_buffer_size, largest_block_)));
  copy_and_write(small_buffer_);
}

// Each time the buffer is full, this waits until it has been written. The last time it does not.
void Saver::copy_and_write(std::span<float> buffer) {
  Range blocks;
  Index filled = 0;
  const auto hand_over = [&] {
    executor_.wait();
    writer_ = std::async(std::launch::async, &Saver::write, this, blocks, buffer.first(filled));
    blocks.begin = blocks.end;
    filled = 0;
  };
  for (const Tensor& block : blocks_) {
    if (filled + block.size() > std::ssize(buffer)) {
      hand_over();
      await_writer();
      if (!fault_.empty()) return;
    }
    executor_.start_reading(block, &buffer[filled]);
    filled += block.size();
    ++blocks.end;
    ranks_.make_progress();
  }
  hand_over();
}

// On the writing thread.
void Saver::write(Range blocks, std::span<const float> values) {
  if (blocks.begin == 0) file_.emplace(draft_, ranks_.rank(), pieces_);
  for (Index block = blocks.begin; block < blocks.end; ++block) {
    if (abandoned_) return;
    const Tensor& copied = blocks_[block];
    if (copied.type == DType::f32) {
      file_->append(values.first(copied.size()));
    } else {
      std::vector<float> widened(copied.size());
      decode_floats(std::as_bytes(values), copied.type, widened);
      file_->append(widened);
    }
    values = values.subspan(copied.size());
  }
  if (blocks.end == std::ssize(blocks_)) manifest_ = file_->commit();
}

// On the first rank's writing thread.
void Saver::write_index(const std::vector<std::string>& manifests) {
  info_.side_files.clear();
  write_side_files(side_files_, draft_);
  for (const auto& [name, bytes] : side_files_) info_.side_files.push_back(name);
  write_checkpoint_index(draft_, info_, manifests);
  hooks_.before();
  store_.publish(draft_, info_.step);
  hooks_.after();
}

bool Saver::busy() const {
  return writer_.valid() && writer_.wait_for(0s) != std::future_status::ready;
}

void Saver::advance() {
  if (phase_ == Phase::none) return;
  await_writer();
  file_.reset();
  require_success();
  if (std::exchange(phase_, Phase::none) == Phase::index) return;

  phase_ = Phase::index;
  std::vector<std::string> manifests = gather_texts(ranks_, std::move(manifest_));
  if (ranks_.rank() != 0) return;
  writer_ = std::async(std::launch::async, &Saver::write_index, this, std::move(manifests));
}

void Saver::finish() {
  while (phase_ != Phase::none) advance();
}

// A fault is kept for `require_success`, since throwing it here would leave other ranks waiting.
void Saver::await_writer() {
  if (!writer_.valid()) return;
  const double start = seconds_now();
  for (int warnings = 0; writer_.wait_for(5ms) != std::future_status::ready;) {
    ranks_.make_progress();
    const double waited = seconds_now() - start;
    if (waited < (warnings + 1) * longest_silence_s) continue;
    ++warnings;
    stderr_reporter().warn("rank {} has waited {} to write to {}. Check that file system.",
                           ranks_.rank(), format_duration(waited), draft_.parent_path().string());
  }
  try {
    writer_.get();
  } catch (const std::runtime_error& error) {
    fault_ = error.what();
    diverged_ = dynamic_cast<const Divergence*>(&error) != nullptr;
  }
}

void Saver::require_success() {
  const std::string fault = first_text(ranks_, std::exchange(fault_, ""));
  if (fault.empty()) return;
  phase_ = Phase::none;
  if (ranks_.rank() == 0) store_.remove_drafts([&] { ranks_.make_progress(); });
  // This also keeps every rank until the draft has gone, since the first to leave ends the job.
  const bool diverged = all_reduce(ranks_, diverged_, std::logical_or());
  const std::string unsaved = fmt::format("The checkpoint of step {} was not saved", info_.step);
  if (diverged) throw Divergence(fmt::format("{}: {}", unsaved, fault));
  fail("{}, and earlier ones are untouched. {}", unsaved, fault);
}

}  // namespace plait
