#include <memory>

#include "core/error.h"
#include "launcher/commands/command.h"

namespace plait {
namespace {

struct Options {
  double samples_per_s = 0;
  Index devices = 0;
  Index seq_len = 0;
  Index layers = 0;
  Index hidden = 0;
  Index vocab = 0;
  bool recompute = false;
};

double positive(std::string_view flag, double value) {
  if (value <= 0) refuse("{} is {}. Give a number above 0.", flag, value);
  return value;
}

// Narayanan et al., 2021. The head is never recomputed, so its term is the same either way.
int print_tflops(const Options& options) {
  const double rate = positive("--samples-per-s", options.samples_per_s);
  const double devices = positive("--devices", options.devices);
  const double sequence = positive("--seq-len", options.seq_len);
  const double layers = positive("--layers", options.layers);
  const double hidden = positive("--hidden", options.hidden);
  const double vocab = positive("--vocab", options.vocab);

  const double passes = options.recompute ? 4 : 3;  // A backward pass counts as two.
  const double blocks = passes * layers * (24 * hidden * hidden + 4 * sequence * hidden);
  const double head = 6 * hidden * vocab;
  const double tflops = rate * sequence * (blocks + head) / devices / 1e12;
  // A CPU's fraction of a TFLOPS needs more than two decimals.
  fmt::print("{}\n", tflops < 1 ? fmt::format("{:.4g}", tflops) : fmt::format("{:.2f}", tflops));
  return 0;
}

}  // namespace

Command tflops_command() {
  const auto options = std::make_shared<Options>();
  constexpr auto required = Flag::Need::required;
  return {
      .name = "tflops",
      .summary = "Print a decoder's TFLOPS per device at a given throughput",
      .example =
          "plait tflops --samples-per-s 35 --devices 8 --seq-len 2048 --layers 24 "
          "--hidden 2048 --vocab 50528",
      .flags = {{"--samples-per-s", &options->samples_per_s, "Over all devices", required},
                {"--devices", &options->devices, "How many devices the job has", required},
                {"--seq-len", &options->seq_len, "Tokens per sample", required},
                {"--layers", &options->layers, "Transformer blocks", required},
                {"--hidden", &options->hidden, "The hidden size", required},
                {"--vocab", &options->vocab, "The vocabulary's size", required},
                {"--recompute", &options->recompute, "Count a second forward pass of each block"}},
      .run = [options](const Context&) { return print_tflops(*options); }};
}

}  // namespace plait
