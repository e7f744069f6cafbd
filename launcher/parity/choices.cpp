#include "launcher/parity/choices.h"

#include <algorithm>
#include <cstring>

namespace plait {
namespace {

// Calls visit(element of the port, its number as in Choices) for those of the rank's own tokens.
template <class Visit>
void for_each_element(const Trainer& trainer, Index sequence, const Visit& visit) {
  const Ports& ports = trainer.executor().program().ports;
  const Index experts = ports[input::choices].columns;
  const Index per_sample = ports.positions.size() * experts;
  for (Index sample = 0; sample < trainer.samples().size(); ++sample) {
    const Index first =
        ((trainer.samples().begin + sample) * sequence + ports.positions.begin) * experts;
    for (Index index = 0; index < per_sample; ++index)
      visit(sample * per_sample + index, first + index);
  }
}

}  // namespace

Choices read_choices(const Trainer& trainer, Index sequence) {
  Executor& executor = trainer.executor();
  const Tensor port = executor.program().ports[input::choices];
  if (!port || executor.program().here.index(tensor_axis) > 0) return {};
  std::vector<float> marks(port.size());
  executor.read_floats(port, marks);
  Choices choices;
  for_each_element(trainer, sequence, [&](Index element, Index choice) {
    if (marks[element] != 0) choices.push_back(choice);
  });
  return choices;
}

Choices gather_choices(const Choices& own, ProcessGroup& world) {
  Choices all;
  for (const std::string& part :
       world.exchange({reinterpret_cast<const char*>(own.data()), own.size() * sizeof(Index)})) {
    if (part.empty()) continue;
    const std::size_t before = all.size();
    all.resize(before + part.size() / sizeof(Index));
    std::memcpy(&all[before], part.data(), part.size());
  }
  std::ranges::sort(all);
  return all;
}

void follow_choices(const Trainer& trainer, Index sequence, const Choices& choices, float margin) {
  const Tensor port = trainer.executor().program().ports[input::choices];
  if (!port) return;
  std::vector<float> leads(port.size());
  auto next = choices.begin();
  for_each_element(trainer, sequence, [&](Index element, Index choice) {
    while (next != choices.end() && *next < choice) ++next;
    if (next != choices.end() && *next == choice) leads[element] = margin - 1;
  });
  trainer.executor().write_floats(port, leads);
}

}  // namespace plait
