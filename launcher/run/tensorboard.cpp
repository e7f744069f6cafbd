// An event file is a series of TFRecords that each hold one `tensorflow.Event`. Scalars need so
// few of its fields that they are encoded here, without the Protocol Buffers library.

#include "launcher/run/tensorboard.h"

#include <bit>
#include <chrono>
#include <cmath>
#include <string>

#include <fmt/format.h>

namespace plait {
namespace {

// Field numbers, from event.proto and summary.proto.
constexpr int event_wall_time = 1;
constexpr int event_step = 2;
constexpr int event_file_version = 3;
constexpr int event_summary = 5;
constexpr int event_session_log = 7;
constexpr int session_log_status = 1;
constexpr int summary_value = 1;
constexpr int value_tag = 1;
constexpr int value_simple_value = 2;
constexpr int status_start = 1;

template <class T>
std::string little_endian(T value) {
  static_assert(std::endian::native == std::endian::little);
  return {reinterpret_cast<const char*>(&value), sizeof(value)};
}

std::string varint(std::uint64_t value) {
  std::string bytes;
  for (; value >= 0x80; value >>= 7) bytes += static_cast<char>(value | 0x80);
  return bytes + static_cast<char>(value);
}

// A field is its number and wire type, then its value.
std::string integer_field(int number, Index value) { return varint(number << 3) + varint(value); }
std::string double_field(int number, double value) {
  return varint(number << 3 | 1) + little_endian(value);
}
std::string bytes_field(int number, const std::string& bytes) {
  return varint(number << 3 | 2) + varint(bytes.size()) + bytes;
}
std::string float_field(int number, float value) {
  return varint(number << 3 | 5) + little_endian(value);
}

// TFRecord's masked CRC-32C.
std::string checksum(std::string_view bytes) {
  std::uint32_t crc = ~0U;
  for (const unsigned char byte : bytes) {
    crc ^= byte;
    for (int bit = 0; bit < 8; ++bit) crc = (crc >> 1) ^ ((crc & 1U) * 0x82f63b78U);
  }
  return little_endian<std::uint32_t>(std::rotr(~crc, 15) + 0xa282ead8U);
}

double unix_time() {
  return std::chrono::duration<double>(std::chrono::system_clock::now().time_since_epoch()).count();
}

std::string record(const std::string& fields) {
  const std::string event = double_field(event_wall_time, unix_time()) + fields;
  const std::string length = little_endian<std::uint64_t>(event.size());
  return length + checksum(length) + event + checksum(event);
}

}  // namespace

// Readers take a folder's files in the order of their names.
EventFile::EventFile(const std::filesystem::path& folder, Index completed_steps)
    : file_(folder / fmt::format("events.out.tfevents.{:.6f}.plait", unix_time())) {
  file_.append(record(bytes_field(event_file_version, "brain.Event:2")));
  file_.append(
      record(integer_field(event_step, completed_steps + 1) +
             bytes_field(event_session_log, integer_field(session_log_status, status_start))));
}

void EventFile::append(const StepMetrics& metrics) {
  std::string summary;
  const auto add = [&](const std::string& tag, double value) {
    if (!std::isfinite(value)) return;
    summary += bytes_field(summary_value,
                           bytes_field(value_tag, tag) + float_field(value_simple_value, value));
  };
  add("loss", metrics.loss);
  add("grad_norm", metrics.grad_norm);
  add("lr", metrics.lr);
  add("tokens_per_s", metrics.tokens_per_s);
  add("tflops", metrics.tflops);
  add("peak_memory_bytes", metrics.peak_memory_bytes);
  for (const auto& [name, value] : metrics.named) add(name, value);
  if (metrics.epoch) add("epoch", *metrics.epoch);
  if (metrics.val_loss) add("val_loss", *metrics.val_loss);
  for (const auto& [name, value] : metrics.val_losses) add("val_losses/" + name, value);
  for (const TaskResult& task : metrics.tasks) {
    add("tasks/" + task.name + "/accuracy", task.accuracy);
    add("tasks/" + task.name + "/accuracy_by_length", task.accuracy_by_length);
  }
  file_.append(
      record(integer_field(event_step, metrics.step) + bytes_field(event_summary, summary)));
}

}  // namespace plait
