#include <memory>

#include "core/error.h"
#include "core/file.h"
#include "data/words.h"
#include "launcher/commands/command.h"
#include "launcher/commands/flag_values.h"
#include "launcher/report/sections.h"

namespace plait {
namespace {

struct Options {
  std::vector<std::filesystem::path> runs;
  std::filesystem::path out;
};

int write_report(const Options& options) {
  const std::filesystem::path& out = options.out;
  std::error_code ignored;
  const bool is_page = lower_case(out.extension().string()).starts_with(".htm");
  if (!is_page && is_there(out)) {
    refuse("--out is {}, which exists and is no .html file. Name another.", out.string());
  }
  const Runs runs = read_recorded_runs(options.runs);

  std::filesystem::create_directories(out.parent_path(), ignored);
  require_writable("--out", out);
  write_file(out, report_page(runs));
  fmt::print("Wrote {}\n", out.string());
  return 0;
}

}  // namespace

Command report_command() {
  const auto options = std::make_shared<Options>();
  constexpr auto required = Flag::Need::required;
  return {.name = "report",
          .summary = "Compare runs on one self-contained HTML page",
          .example = "plait report runs/one-rank runs/sharded --out report.html",
          .flags = {{"RUN", &options->runs, "Run folders or loss logs. The first is the baseline",
                     required},
                    {"--out", &options->out, "The page to write", required}},
          .run = [options](const Context&) { return write_report(*options); }};
}

}  // namespace plait
