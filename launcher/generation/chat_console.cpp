#include "launcher/generation/chat_console.h"

#include <chrono>
#include <future>
#include <iostream>

#include <fmt/core.h>
#include <unistd.h>

#include "data/json.h"
#include "data/words.h"
#include "parallel/ranks/tree.h"

namespace plait {
namespace {

// Collective. The next line of the first rank's standard input, or none at its end. Waiting for it
// is no hang.
std::optional<std::string> read_user_line(World& world) {
  using namespace std::chrono_literals;
  // With its end, so that only the end of the input is empty.
  const auto read_line = [] {
    std::string line;
    return std::getline(std::cin, line) ? line + '\n' : "";
  };
  std::future<std::string> reading;
  if (world.rank() == 0) reading = std::async(std::launch::async, read_line);
  const auto has_arrived = [&] {
    return world.rank() == 0 && reading.wait_for(200ms) == std::future_status::ready;
  };
  while (!broadcast(world.group(), has_arrived())) world.group().make_progress();
  std::string line = first_text(world.group(), world.rank() == 0 ? reading.get() : "");
  if (line.empty()) return std::nullopt;
  line.resize(line.size() - (line.ends_with("\r\n") ? 2 : 1));
  return line;
}

}  // namespace

void converse(Chat& chat, bool as_json, World& world) {
  const auto show = [&](const std::string& text) {
    if (world.rank() != 0) return;
    fmt::print("{}", text);
    std::fflush(stdout);
  };
  const auto next_line = [&] {
    if (isatty(STDIN_FILENO) != 0 && !as_json) show("> ");
    return read_user_line(world);
  };
  while (const std::optional<std::string> line = next_line()) {
    if (trim(*line).empty()) continue;
    const Reply reply =
        chat.answer(*line, [&](const std::string& piece) { show(as_json ? "" : piece); });
    const Json json = {{"ids", reply.ids},
                       {"text", reply.text},
                       {"prompt_tokens", reply.prompt_tokens},
                       {"cached_tokens", reply.cached_tokens}};
    show((as_json ? json.dump() : "") + '\n');
  }
}

}  // namespace plait
