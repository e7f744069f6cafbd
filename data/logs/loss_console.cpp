#include <algorithm>
#include <cmath>

#include "core/error.h"
#include "data/logs/loss_collector.h"
#include "data/tokenizer/pattern.h"
#include "data/words.h"

namespace plait {
namespace {

constexpr std::size_t max_line_bytes = 4096;  // The rest of a longer line is not looked at.
constexpr Index max_step = Index{1} << 53;

enum class Source { megatron, torchtitan, nanogpt, llm_c };

enum class Meaning {
  training,         // The loss of that step.
  training_from_0,  // The same, from a trainer whose first step is 0.
  validation,       // The loss after that many steps, or with no number after those so far.
};

struct LineForm {
  Source source;
  Meaning meaning;
  std::string_view expression;  // With groups called step, loss and norm.
};

// A line takes the first form that fits it.
constexpr LineForm line_forms[] = {
    {Source::megatron, Meaning::training,
     R"(\biteration +(?<step>\d+) */ *\d+ *\|(?>.*?\blm[ _]loss: +)(?<loss>[^ |]+))"
     R"((?:.*?\bgrad norm: +(?<norm>[^ |]+))?)"},
    {Source::megatron, Meaning::validation,
     R"(\bvalidation loss at iteration (?<step>\d+)(?: on validation set)? *\|)"
     R"((?>.*?\blm[ _]loss value: +)(?<loss>[^ |]+))"},
    {Source::torchtitan, Meaning::validation,
     R"(\bvalidate step: +(?<step>\d+) +loss: +(?<loss>\S+))"},
    {Source::torchtitan, Meaning::training,
     R"(\bstep: +(?<step>\d+) +loss: +(?<loss>\S+)(?: +grad_norm: +(?<norm>\S+))?)"},
    {Source::nanogpt, Meaning::training_from_0, R"(\biter (?<step>\d+): loss (?<loss>[^ ,]+))"},
    // The "train loss" here is an estimate on other samples, and not a step's.
    {Source::nanogpt, Meaning::validation,
     R"(\bstep (?<step>\d+): train loss [^ ,]+, val loss (?<loss>[^ ,]+))"},
    {Source::llm_c, Meaning::training,
     R"(\bstep +(?<step>\d+)/\d+(?::| \|) (?:train )?loss +(?<loss>[^ |]+))"
     R"((?:[^|]*\| norm +(?<norm>[^ |]+))?)"},
    {Source::llm_c, Meaning::training_from_0,
     R"(\bstep (?<step>\d+): train loss (?<loss>\S+) \(took)"},
    {Source::llm_c, Meaning::validation, R"(\bval loss (?<loss>-?(?:\d\S*|nan|inf)) *$)"},
    {Source::llm_c, Meaning::training_from_0,
     R"(^s:(?<step>\d+) trl:(?<loss>\S+)(?:.*? norm:(?<norm>\S+))?)"},
    {Source::llm_c, Meaning::validation, R"(^s:(?<step>\d+) tel:(?<loss>\S+))"},
};

// Without a terminal's colour codes, such as "\033[31m".
std::string uncoloured(std::string_view line) {
  std::string plain;
  for (std::size_t code = 0; (code = line.find("\033[")) != std::string_view::npos;) {
    plain += line.substr(0, code);
    const std::size_t last = line.find_first_not_of("0123456789;", code + 2);
    line.remove_prefix(last == std::string_view::npos ? line.size() : last + 1);
  }
  return plain += line;
}

// How many characters a number has from its decimal point on.
std::size_t fraction_length(std::string_view number) {
  return number.size() - std::min(number.size(), number.find('.'));
}

// Megatron-LM logs the mean since its last line. Newer versions also log a job's first step, and
// then count it in the next mean too. With a line for every step, the log does not show which it
// is.
void mark_megatrons_means(std::vector<LoggedLoss>& losses) {
  average_since_previous(losses);
  if (losses.size() < 2) return;
  const Index interval = losses.back().steps_averaged;
  if (losses[0].step % interval != 0) {
    losses[0].steps_averaged = 1;
    ++losses[1].steps_averaged;
  }
  losses[1].may_average_one_more = interval == 1;
}

// Megatron-LM prints seven digits, so larger losses have fewer decimals.
double megatrons_rounding(const std::vector<LoggedLoss>& losses) {
  double largest = 1;
  for (const LoggedLoss& entry : losses) largest = std::fmax(largest, entry.loss);
  return largest < 10 ? 5e-7 : 5e-6;
}

class ConsoleReader {
 public:
  explicit ConsoleReader(const std::string& file) : file_(file), collector_(file) {
    for (const LineForm& form : line_forms)
      patterns_.emplace_back(form.expression, Pattern::Syntax::pcre2_bytes);
  }

  std::optional<LossLog> read(std::string_view text) {
    const bool last_line_is_open = !text.ends_with('\n') && !text.ends_with('\r');
    for (Index number = 1; !text.empty(); ++number) {
      const std::string line = uncoloured(take_line(text).substr(0, max_line_bytes));
      if (line.find("loss") == std::string::npos && !line.starts_with("s:")) continue;
      for (std::size_t form = 0; form < patterns_.size(); ++form) {
        Pattern::Matches match(patterns_[form], line);
        if (!match.next()) continue;
        // The log of a job that is running, or was killed, may end in the middle of a number.
        const std::string_view loss = match.group("loss");
        const bool is_cut = text.empty() && last_line_is_open && line.ends_with(loss) &&
                            fraction_length(loss) < usual_fraction_length_;
        if (!is_cut) add(line_forms[form], match, fmt::format("{}:{}", file_, number));
        break;
      }
    }
    return finish();
  }

 private:
  void add(const LineForm& form, const Pattern::Matches& line, const std::string& place) {
    const std::optional<double> loss = parse_logged_number(line.group("loss"));
    const std::optional<Index> step =
        line.group("step").empty() ? last_step_ : parse_integer(line.group("step"));
    // Ranks that share a file can garble each other's lines.
    if (!loss || !step || *step > max_step) return;
    // The pipeline stages of torchtitan that do not compute the loss print -1.
    if (*loss < 0) {
      has_placeholders_ |= form.source == Source::torchtitan;
      return;
    }
    usual_fraction_length_ = fraction_length(line.group("loss"));
    if (form.meaning == Meaning::validation) return collector_.add_validation(*step, *loss);
    source_ = form.source;
    last_step_ = *step + (form.meaning == Meaning::training_from_0 ? 1 : 0);
    collector_.add(
        {.step = last_step_, .loss = *loss, .grad_norm = parse_logged_number(line.group("norm"))},
        place);
  }

  std::optional<LossLog> finish() const {
    if (!collector_.has_losses()) {
      if (!has_placeholders_) return std::nullopt;
      refuse(
          "{}: every loss is negative, as on torchtitan's ranks outside the last pipeline stage. "
          "Add a rank of that stage to LOG_RANK.",
          file_);
    }
    LossLog log = collector_.finish();
    if (source_ == Source::megatron) {
      mark_megatrons_means(log.losses);
      log.rounding = std::max(log.rounding, megatrons_rounding(log.losses));
    }
    if (source_ == Source::nanogpt) {
      log.caveat =
          "nanoGPT logs the loss of its first rank's last micro-batch. That is the step's loss "
          "only on one rank, with gradient_accumulation_steps=1.";
    }
    return log;
  }

  std::string file_;
  LossCollector collector_;
  std::vector<Pattern> patterns_;  // By form.
  std::optional<Source> source_;
  Index last_step_ = 0;
  std::size_t usual_fraction_length_ = 0;
  bool has_placeholders_ = false;
};

}  // namespace

std::optional<LossLog> read_loss_console(std::string_view text, const std::string& file) {
  return ConsoleReader(file).read(text);
}

}  // namespace plait
