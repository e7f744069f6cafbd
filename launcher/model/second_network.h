#pragma once

// A teacher or a reference: another model, which reads the same token ids.

#include <string>

#include "launcher/model/model.h"

namespace plait {

// What a second network is loaded with. `files` is HubFiles::model, or for an outline the
// tokenizer.
struct Loading {
  const Registry& registry;
  const Reporter& reporter;
  HubFiles files = HubFiles::model;
  ProcessGroup* ranks = nullptr;
};

// The model `name`, frozen, to run beside the one of `spec`. Refuses one whose tokenizer gives an
// id another meaning. Each refusal starts with the config's `key`.
Network load_second_network(const std::string& name, std::string_view key, const NetworkSpec& spec,
                            const Vocabulary& vocabulary, const Loading& loading,
                            Quantization quantization = Quantization::none);

// The student with `distill.teacher`, if its objective needs one and the spec names one.
Network with_teacher(Network student, const NetworkSpec& spec, const Vocabulary& vocabulary,
                     const Loading& loading);

}  // namespace plait
