#include "data/dataset/batch_reader.h"

#include <utility>

#include "core/error.h"

namespace plait {

BatchReader::BatchReader(Blend data, Index global_batch, Range rows)
    : data_(std::move(data)), global_batch_(global_batch), rows_(rows) {}

const Batch& BatchReader::read(Index position) {
  prefetch(position);
  next_is_ready_.get();
  std::swap(current_, next_);
  prefetch(position + global_batch_);
  return current_;
}

std::optional<std::string> BatchReader::find_fault(Index position) {
  // Reading checks the batch's own files. Each call checks only a few others, to spare a shared
  // file system.
  constexpr Index files_at_a_time = 4;
  prefetch(position);
  try {
    next_is_ready_.get();
  } catch (const InputError& fault) {
    return fault.what();
  }
  const Source& source = data_.sources()[checks_++ % data_.sources().size()];
  return source.samples.tokens().find_change(files_at_a_time);
}

void BatchReader::prefetch(Index position) {
  if (position == next_position_) return;
  if (next_is_ready_.valid()) next_is_ready_.wait();
  next_position_ = position;
  next_is_ready_ = std::async(std::launch::async, [this, position] {
    data_.read(rows_.shifted(position), next_);
    next_.counted_in_step = data_.counted_tokens({position, position + global_batch_});
  });
}

}  // namespace plait
