#include "launcher/parity/activations.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <limits>

#include "core/random.h"

namespace plait {
namespace {

double length_of(const Sketch& a, const Sketch& minus = {}) {
  double squares = 0;
  for (std::size_t i = 0; i < a.projections.size(); ++i) {
    squares += std::pow(a.projections[i] - minus.projections[i], 2);
  }
  return std::sqrt(squares);
}

// `least` is the length below which the baseline is taken for rounding alone.
double relative_difference(const Sketch& run, const Sketch& baseline, double least, bool exact) {
  if (run.hash == baseline.hash) return 0;
  const double relative = length_of(run, baseline) / std::max(length_of(baseline), least);
  if (std::isnan(relative)) return std::numeric_limits<double>::infinity();
  return exact ? std::max(relative, std::numeric_limits<double>::min()) : relative;
}

std::string or_the_model(const std::string& path) { return path.empty() ? "the model" : path; }

}  // namespace

void Sketch::add_row(Index token, Index first_feature, std::span<const float> values) {
  const std::uint64_t key = mix(0, token);
  for (Index index = 0; index < std::ssize(values); ++index) {
    if (values[index] == 0) continue;  // Of either sign. Ranks without a term of a sum hold zeros.
    const std::uint64_t random = mix(key, first_feature + index);
    projections[(random >> 1) % projections.size()] +=
        random % 2 == 0 ? values[index] : -values[index];
    hash += (random | 1) * std::bit_cast<std::uint32_t>(values[index]);
  }
}

Sketcher::Sketcher(Executor& executor, std::vector<ProbedValue>& values, Range samples,
                   Index sequence)
    : executor_(executor), samples_(samples), sequence_(sequence), values_(values) {
  executor.observe([this](const Instruction& instruction, double /*start_s*/, double /*end_s*/) {
    const auto* copy = std::get_if<kernel::Copy>(std::get_if<Kernel>(&instruction));
    if (copy != nullptr && executor_.program().probed.contains(copy->out.buffer))
      look_at(copy->out);
  });
}

void Sketcher::look_at(const Tensor& copy) {
  const Program& program = executor_.program();
  const ProbedPart& part = program.probed.at(copy.buffer);
  const Index micro_batch =
      part.micro_batch + turns_[copy.buffer]++ * program.loop(Routine::gradients).micro_batches;
  const Index first = micro_batch * program.ports.micro_batch_tokens + part.first_token;
  const Range positions = program.ports.positions;
  std::vector<float> floats(copy.size());
  executor_.read_floats(copy, floats);
  Sketch& sketch = part.is_gradient ? values_[part.probe].gradient : values_[part.probe].value;
  for (Index row = 0; row < copy.rows; ++row) {
    const Index sample = samples_.begin + (first + row) / positions.size();
    if (sample >= samples_.end) break;  // The rest is padding.
    const Index position = positions.begin + (first + row) % positions.size();
    sketch.add_row(sample * sequence_ + position, part.first_feature,
                   std::span(floats).subspan(row * copy.columns, copy.columns));
  }
}

void sum_over_ranks(std::vector<ProbedValue>& values, ProcessGroup& world) {
  std::vector<Sketch*> sketches;
  for (ProbedValue& probed : values)
    sketches.insert(sketches.end(), {&probed.value, &probed.gradient});
  std::vector<double> projections;
  std::vector<std::uint64_t> hashes;
  for (const Sketch* sketch : sketches) {
    projections.insert(projections.end(), sketch->projections.begin(), sketch->projections.end());
    hashes.push_back(sketch->hash);
  }
  for (const Tensor& all : {Tensor::at(projections.data(), DType::f64, 1, std::ssize(projections)),
                            Tensor::at(hashes.data(), DType::i64, 1, std::ssize(hashes))}) {
    world.run({Transfer::Kind::all_reduce, all, all});
  }
  for (std::size_t index = 0; index < sketches.size(); ++index) {
    auto& own = sketches[index]->projections;
    std::copy_n(&projections[index * own.size()], own.size(), own.begin());
    sketches[index]->hash = hashes[index];
  }
}

ActivationDifferences compare_activations(const std::vector<ProbedValue>& run,
                                          const std::vector<ProbedValue>& baseline, bool exact) {
  std::map<std::string_view, const ProbedValue*> by_key;
  double longest_gradient = 0;
  for (const ProbedValue& probed : baseline) {
    for (const Probe::Name& name : probed.probe.names) by_key[name.key] = &probed;
    longest_gradient = std::max(longest_gradient, length_of(probed.gradient));
  }
  ActivationDifferences differences;
  for (const ProbedValue& ours : run) {
    const auto name = std::ranges::find_if(
        ours.probe.names, [&](const Probe::Name& x) { return by_key.contains(x.key); });
    if (name == ours.probe.names.end()) continue;
    const ProbedValue& theirs = *by_key.at(name->key);
    differences.values.push_back(
        {or_the_model(name->module), relative_difference(ours.value, theirs.value, 0, exact)});
    // Some gradients are zero in theory, as that of a query which sees one key.
    differences.gradients.push_back(
        {or_the_model(theirs.probe.first_user),
         relative_difference(ours.gradient, theirs.gradient, 1e-4 * longest_gradient, exact)});
  }
  std::ranges::reverse(differences.gradients);
  return differences;
}

}  // namespace plait
