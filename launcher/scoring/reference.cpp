#include "launcher/scoring/reference.h"

#include <algorithm>
#include <charconv>
#include <cmath>
#include <limits>

#include "core/clock.h"
#include "core/error.h"
#include "core/random.h"
#include "core/units.h"
#include "data/weights/safetensors.h"
#include "launcher/checkpoint/own_sources.h"
#include "launcher/model/second_network.h"
#include "launcher/scoring/scorer.h"
#include "launcher/training/steps.h"
#include "parallel/ranks/tree.h"
#include "schedules/planning/machine.h"

namespace plait {
namespace {

constexpr std::size_t hex_digits = 16;

// A stored tensor is named by the reference's identity and its source's fingerprint.
std::string tensor_name(std::uint64_t identity, std::uint64_t source) {
  return fmt::format("{:016x}/{:016x}", identity, source);
}

std::uint64_t hex_at(std::string_view name, std::size_t offset) {
  std::uint64_t value = 0;
  name = name.substr(std::min(offset, name.size()), hex_digits);
  std::from_chars(name.data(), name.data() + name.size(), value, 16);
  return value;
}

// A line at the start, every few seconds, and at the end.
class ScoringProgress {
 public:
  ScoringProgress(Index total, const Reporter& reporter) : total_(total), reporter_(reporter) {
    reporter.note("Scoring {} under the reference.", counted(total, "pair"));
  }

  void advance() {
    const double now = seconds_now();
    if (++done_ == total_) {
      reporter_.note("The reference took {}.", format_duration(now - start_));
    } else if (now - last_line_ >= 5) {
      last_line_ = now;
      reporter_.note("Scoring the reference: {} of {}, {} left", format_count(done_),
                     counted(total_, "pair"),
                     format_duration((now - start_) * (total_ - done_) / done_));
    }
  }

 private:
  Index total_;
  const Reporter& reporter_;
  Index done_ = 0;
  double start_ = seconds_now();
  double last_line_ = start_;
};

}  // namespace

std::uint64_t identity_of(const Origin& origin, std::uint64_t seed) {
  std::uint64_t base = origin.pretrained_hash != 0 ? origin.pretrained_hash : mix(seed, 0);
  for (const int layer : origin.keep_layers) base = mix(base, layer + 1);
  return origin.adapter_hash != 0 ? mix(base, origin.adapter_hash) : base;
}

Reference reference_of(const ModelSpec& spec, const Vocabulary& vocabulary,
                       const Registry& registry, World& world) {
  if (const std::optional<std::string> name = spec.network.dpo.reference) {
    return {[=] { return identity_of(origin_of({.pretrained = name}), 0); },
            [=, &registry, &world](Quantization quantization) {
              return load_second_network(
                  *name, "dpo.reference", spec.network, vocabulary,
                  {registry, world.reporter(), HubFiles::model, &world.group()}, quantization);
            }};
  }
  return {[=] { return identity_of(origin_of(spec.origin), spec.network.seed); },
          [=, &registry, &world](Quantization quantization) {
            const ModelOrigin origin = find_origin(spec.origin, registry.families, HubFiles::model);
            // Fresh adapters add nothing.
            NetworkSpec network = spec.network;
            if (!origin.lora) network.lora = {.quantize = quantization};
            return load_network(network, origin, vocabulary, registry, {}, &world.group());
          }};
}

ReferenceScores::ReferenceScores(const std::filesystem::path& file,
                                 std::optional<std::uint64_t> began_with, ProcessGroup& world)
    : identity_(began_with) {
  if (!broadcast(world, is_there(file))) return;
  try {
    for (const auto& [name, tensor] : open_safetensors(file)) {
      identity_ = hex_at(name, 0);
      const std::uint64_t source = hex_at(name, hex_digits + 1);
      if (name != tensor_name(*identity_, source) || tensor.type != DType::f32 ||
          tensor.shape.size() != 1) {
        refuse("{}: its tensor {:.60} holds no scores.", file.string(), name);
      }
      by_source_[source] = std::make_shared<std::vector<float>>(tensor.shape[0]);
      tensor.read({{0, 1}, {0, tensor.shape[0]}}, *by_source_[source]);
    }
  } catch (const InputError& error) {
    refuse("{} Remove the file, and the reference is scored again.", error.what());
  }
}

bool ReferenceScores::are_of_another(const Reference& reference) const {
  try {
    return identity_ && reference.identity() != *identity_;
  } catch (const std::runtime_error&) {
    return false;  // It has gone, and may never be needed again.
  }
}

// A sample that comes round again is scored once.
std::vector<Index> ReferenceScores::missing_positions(const Samples& samples,
                                                      Range positions) const {
  const std::vector<float>& known = *by_source_.at(samples.tokens().fingerprint());
  const Index width = std::ssize(known) / samples.record_count();
  const auto is_missing = [&](Index record) { return std::isnan(known[record * width]); };
  std::vector<bool> is_listed(samples.count());
  std::vector<Index> missing;
  const Index end = std::min(positions.end, positions.begin + 2 * samples.count());
  for (Index position = positions.begin; position < end; ++position) {
    const Index sample = samples.sample_at(position);
    if (!is_listed[sample] && std::ranges::any_of(samples.records_at(position), is_missing))
      missing.push_back(position);
    is_listed[sample] = true;
  }
  return missing;
}

Network ReferenceScores::open(const Reference& reference, Quantization quantization) {
  if (!identity_) {
    const Network network = reference.load(quantization);
    identity_ = reference.identity();
    return network;
  }
  constexpr std::string_view problem =
      "The run is to use pairs that have no scores under its reference yet";
  constexpr std::string_view remedy = "Name the reference's weights as dpo.reference.";
  if (are_of_another(reference))
    refuse("{}, whose weights have changed since. {}", problem, remedy);
  try {
    return reference.load(quantization);
  } catch (const InputError& error) {
    refuse("{}, which cannot be opened. {} {}", problem, remedy, error.what());
  }
}

void ReferenceScores::score(const std::vector<Need>& needs, const Reference& reference,
                            Workload workload, Device& device, World& world) {
  const Index width = scheduled_model(workload).references;
  std::vector<std::pair<const Samples*, std::vector<Index>>> jobs;
  Index pairs = 0;
  for (const auto& [data, positions] : needs) {
    for (std::size_t index = 0; index < data.sources().size(); ++index) {
      const Samples& samples = data.sources()[index].samples;
      auto& known = by_source_[samples.tokens().fingerprint()];
      if (!known || std::ssize(*known) != samples.record_count() * width) {
        known = std::make_shared<std::vector<float>>(samples.record_count() * width,
                                                     std::numeric_limits<float>::quiet_NaN());
      }
      const Range own = positions ? Range{data.given_before(positions->begin)[index],
                                          data.given_before(positions->end)[index]}
                                  : Range{0, samples.count()};
      jobs.emplace_back(&samples, missing_positions(samples, own));
      for (const Index position : jobs.back().second)
        pairs += std::ssize(samples.records_at(position));
    }
  }
  if (pairs == 0) return;

  const Network network =
      open(reference, workload.lora.quantized.empty() ? Quantization::none : Quantization::nf4);
  workload.model = network.module;
  workload.schedule = network.schedule;
  workload.lora = network.lora;
  workload.half_types =
      hardware_of(device) == Hardware::cpu ? network.half_types : ParameterTypes{};
  workload.auto_micro_batch = false;
  Scorer scorer(for_scoring(workload, Scores::references), network.weights, device, world.group());
  ScoringProgress progress(pairs, world.reporter());
  for (const auto& [samples, positions] : jobs) {
    std::vector<float>& known = *by_source_[samples->tokens().fingerprint()];
    evaluate(scorer.trainer(), *samples, positions, [&](Index record, const RecordScores& scores) {
      if (!std::ranges::all_of(scores.values, [](double x) { return std::isfinite(x); }))
        fail("A score under the reference is not finite. Its weights are damaged.");
      // One that is known stays, though its sample is packed in another way now.
      if (std::isnan(known[record * width]))
        std::ranges::copy(scores.values, &known[record * width]);
      progress.advance();
    });
  }
  has_changed_ = true;
}

Blend ReferenceScores::attached_to(const Blend& data) const {
  if (by_source_.empty()) return data;
  std::vector<Source> sources = data.sources();
  for (Source& source : sources) {
    source.samples.set_references(by_source_.at(source.samples.tokens().fingerprint()));
  }
  return Blend(std::move(sources));
}

void ReferenceScores::write(const std::filesystem::path& file) const {
  if (!has_changed_) return;
  std::vector<SafetensorsWriter::Entry> entries;
  entries.reserve(by_source_.size());
  for (const auto& [source, scores] : by_source_) {
    entries.push_back({tensor_name(identity_.value(), source), DType::f32, {std::ssize(*scores)}});
  }
  SafetensorsWriter writer(file, std::move(entries));
  for (const auto& [source, scores] : by_source_) writer.append(*scores);
  writer.commit();
}

}  // namespace plait
