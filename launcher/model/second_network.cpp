#include "launcher/model/second_network.h"

#include <map>

#include "core/error.h"
#include "data/json.h"

namespace plait {
namespace {

void require_same_tokens(const Tokenizer& ours, const Tokenizer& theirs) {
  if (ours.traits().is_missing || theirs.traits().is_missing) return;
  const auto shown = [](const Tokenizer& tokenizer, TokenId id) {
    return tokenizer.spelling(id, false) ? json_text(tokenizer.decode({&id, 1})) : "missing";
  };
  for (TokenId id = 0; id < ours.traits().vocabulary_size; ++id) {
    if (ours.spelling(id, /*is_first=*/false) == theirs.spelling(id, /*is_first=*/false)) continue;
    refuse(
        "it has another vocabulary: the id {} is {:.60} there, and {:.60} here. Use a model with "
        "the same tokenizer.",
        id, shown(theirs, id), shown(ours, id));
  }
}

}  // namespace

Network load_second_network(const std::string& name, std::string_view key, const NetworkSpec& spec,
                            const Vocabulary& vocabulary, const Loading& loading,
                            Quantization quantization) {
  const auto& [registry, reporter, files, ranks] = loading;
  return at_place(spec.keys.name(key), [&] {
    const ModelOrigin origin =
        find_origin({.pretrained = name}, registry.families, files, reporter);
    const Vocabulary own = load_vocabulary({}, origin, reporter);
    if (vocabulary.tokenizer) require_same_tokens(*vocabulary.tokenizer, *own.tokenizer);
    const NetworkSpec as_it_is{.lora = {.quantize = quantization},
                               .frozen = {"**"},
                               .schedule_options = spec.schedule_options,
                               .seq_len = spec.seq_len};
    return files == HubFiles::model ? load_network(as_it_is, origin, own, registry, reporter, ranks)
                                    : outline_network(as_it_is, origin, own, registry);
  });
}

Network with_teacher(Network student, const NetworkSpec& spec, const Vocabulary& vocabulary,
                     const Loading& loading) {
  if (!student.needs_teacher || !spec.distill.teacher) return student;
  const Network teacher =
      load_second_network(*spec.distill.teacher, "distill.teacher", spec, vocabulary, loading);
  // The larger models of a family often pad their tables further, with rows that no token has.
  ModelConfig config = teacher.config;
  if (vocabulary.size > 0) config.vocab = std::min(config.vocab, student.config.vocab);
  student.teacher = {build_module(find_family(loading.registry.families, config.type), config),
                     teacher.schedule, teacher.lora, teacher.half_types};

  std::map<std::string, Parameter> as_stored;
  for (const Parameter& parameter : teacher.parameters) {
    as_stored[std::string(teacher_prefix) + parameter.name] = parameter;
  }
  student.weights = [as_stored = std::move(as_stored), own = student.weights,
                     of_teacher = teacher.weights](const Parameter& parameter, const Region& region,
                                                   std::span<float> out) {
    is_of_teacher(parameter.name) ? of_teacher(as_stored.at(parameter.name), region, out)
                                  : own(parameter, region, out);
  };
  return student;
}

}  // namespace plait
