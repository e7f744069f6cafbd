#include "core/units.h"

#include <cmath>

#include "core/error.h"

namespace plait {

std::string format_count(Index count) {
  std::string text = std::to_string(count);
  const Index sign = count < 0 ? 1 : 0;
  for (Index at = std::ssize(text) - 3; at > sign; at -= 3) text.insert(at, ",");
  return text;
}

std::string counted(Index count, std::string_view noun) {
  return fmt::format("{} {}{}", format_count(count), noun, count == 1 ? "" : "s");
}

std::string format_bytes(double bytes) {
  if (bytes < 1000) return fmt::format("{:.0f} B", bytes);
  std::string_view prefixes = "kMGTPE";
  for (bytes /= 1000; bytes >= 999.5 && prefixes.size() > 1; bytes /= 1000) {
    prefixes.remove_prefix(1);
  }
  const int decimals = (bytes < 9.995 ? 1 : 0) + (bytes < 99.95 ? 1 : 0);
  return fmt::format("{:.{}f} {}B", bytes, decimals, prefixes.front());
}

std::string format_duration(double seconds) {
  const Index whole = std::llround(seconds);
  const Index minutes = whole / 60;
  const Index hours = minutes / 60;
  if (minutes == 0) return fmt::format("{}s", whole);
  if (hours == 0) return fmt::format("{}m{:02}s", minutes, whole % 60);
  if (hours < 24) return fmt::format("{}h{:02}m", hours, minutes % 60);
  return fmt::format("{}d{:02}h", hours / 24, hours % 24);
}

Index bytes_for(Index count, Index bytes_each) {
  constexpr double most = 0x1p60;
  if (static_cast<double>(count) * bytes_each > most) {
    refuse(
        "a rank would need more than {} of memory. Make the model, data.seq_len or the batch "
        "smaller.",
        format_bytes(most));
  }
  return count * bytes_each;
}

}  // namespace plait
