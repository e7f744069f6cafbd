#include "launcher/run/console.h"

#include <algorithm>
#include <cmath>
#include <cstdio>
#include <utility>

#include <fmt/format.h>

#include "core/units.h"
#include "launcher/config/keys.h"

namespace plait {
namespace {

std::string describe_data(const RunSetup& setup) {
  const auto& files = setup.train_files;
  std::string text = files.empty() ? "the built-in corpus" : files.front().string();
  if (files.size() > 1) text += fmt::format(" and {} more", files.size() - 1);
  if (!setup.source_table.empty()) text = counted(std::ssize(files), "source");
  text += ", " + counted(setup.train_tokens, "token");
  if (setup.validation_tokens == 0) return text;
  return fmt::format("{}, and {} for validation", text, format_count(setup.validation_tokens));
}

}  // namespace

bool print_to_console(std::string_view text) {
  std::fwrite(text.data(), 1, text.size(), stdout);
  return std::ferror(stdout) == 0;
}

std::string printable(std::string_view text) {
  std::string shown;
  for (std::size_t i = 0; i < text.size(); ++i) {
    const auto byte = [&](std::size_t at) { return static_cast<unsigned char>(text[at]); };
    const bool is_high_control = byte(i) == 0xC2 && i + 1 < text.size() && byte(i + 1) < 0xA0;
    if (is_high_control) ++i;
    const bool is_control =
        is_high_control || byte(i) == 0x7F || (byte(i) < ' ' && text[i] != '\n' && text[i] != '\t');
    shown += is_control ? fmt::format("\\x{:02x}", byte(i)) : std::string(1, text[i]);
  }
  return shown;
}

std::string describe(const ModelConfig& model, Index parameters, Index trained) {
  return fmt::format(
      "{}, {}, hidden {}, {}, {}vocabulary {}: {}{}", model.type, counted(model.layers, "layer"),
      model.hidden, counted(model.heads, "head"),
      model.experts > 0
          ? fmt::format("{} of {}, ", model.experts_per_token, counted(model.experts, "expert"))
          : "",
      model.vocab, counted(parameters, "parameter"),
      trained == parameters ? "" : fmt::format(", {} trained", format_count(trained)));
}

std::string describe(const Layout& layout) {
  std::string text =
      fmt::format("{} data x {}{} pipeline x {} tensor on {}", layout.data,
                  layout.context > 1 ? fmt::format("{} context x ", layout.context) : "",
                  layout.pipeline, layout.tensor, counted(layout.ranks(), "rank"));
  if (layout.expert > 1) text += fmt::format(", {} expert ranks", layout.expert);
  if (layout.zero > 0) text += fmt::format(", ZeRO {}", layout.zero);
  if (layout.stages() > 1) text += fmt::format(", order {}", name_of(layout.order));
  if (layout.chunks > 1) text += fmt::format(" with {} chunks", layout.chunks);
  return text;
}

std::string labelled(std::string_view label, std::string_view text) {
  std::string lines;
  std::string line = fmt::format("{:<{}}", label, label_width);
  while (!text.empty()) {
    const std::size_t end = std::min({text.find(", "), text.find(": "), text.find("; ")});
    const std::string_view clause = text.substr(0, end == std::string_view::npos ? end : end + 1);
    text.remove_prefix(std::min(clause.size() + 1, text.size()));
    if (line.size() > label_width && line.size() + 1 + clause.size() > console_width) {
      lines += std::exchange(line, std::string(label_width, ' ')) + '\n';
    }
    line.append(line.size() > label_width ? " " : "").append(clause);
  }
  return lines + line + '\n';
}

std::string format_loss(double loss) {
  return std::abs(loss) < 100 ? fmt::format("{:.4f}", loss) : fmt::format("{:.2e}", loss);
}

std::string describe_run(const RunSetup& setup, const std::filesystem::path& folder) {
  std::string text =
      labelled("model", describe(setup.model, setup.parameters, setup.trained_parameters));
  if (const LoraSettings& lora = setup.lora; lora.rank > 0) {
    text += labelled("lora", fmt::format("rank {}, alpha {}, dropout {}", lora.rank,
                                         lora.alpha_or_default(), lora.dropout));
  }
  if (setup.objective == "dpo" || setup.objective == "distill")
    text += labelled("method", setup.objective);
  text += labelled("data", describe_data(setup)) + setup.source_table;
  if (!setup.packing.empty()) text += labelled("packing", setup.packing);
  text += labelled("layout", describe(setup.layout));
  text += labelled(
      "batch", fmt::format("{} of {} a step, micro-batch {}", counted(setup.global_batch, "sample"),
                           counted(setup.sequence, "token"), setup.micro_batch));
  text += labelled("device",
                   fmt::format("{}, {}, {} a rank: {}", setup.device, name_of(setup.precision),
                               counted(setup.threads, "thread"), setup.device_description));
  if (!setup.exact_kind.empty()) {
    text += labelled("exact",
                     fmt::format("the same bits on every layout, on devices of the kind \"{}\"",
                                 setup.exact_kind));
  }
  return text + fmt::format("output  {}\n", folder.string());
}

}  // namespace plait
