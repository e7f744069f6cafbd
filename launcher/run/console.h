#pragma once

// The training log's text. It is plain lines, because a rank cannot tell a terminal from a file.

#include <filesystem>
#include <string>
#include <string_view>

#include "launcher/run/run_setup.h"

namespace plait {

constexpr std::size_t console_width = 80;
constexpr std::size_t label_width = 8;

// Returns whether standard output still works. It never throws: a run that has lost its console
// must still save.
bool print_to_console(std::string_view text);

// A terminal would obey control characters, so all but line ends and tabs are spelled out.
std::string printable(std::string_view text);

// "gpt2, 4 layers, hidden 128, 4 heads, vocabulary 256: 842,496 parameters"
std::string describe(const ModelConfig& model, Index parameters, Index trained);

// "2 data x 2 pipeline x 2 tensor on 8 ranks, ZeRO 1, order 1f1b"
std::string describe(const Layout& layout);

// `text` to the right of `label`. Where a line would be too wide, the next clause starts another.
std::string labelled(std::string_view label, std::string_view text);

// Four decimals, unless the run has blown up.
std::string format_loss(double loss);

// The lines that open a run: its model, data, layout, batch, device and folder.
std::string describe_run(const RunSetup& setup, const std::filesystem::path& folder);

}  // namespace plait
