// Multiple-choice questions, as JSON or a table. What is accepted can be scored.

#include "data/dataset/questions.h"

#include "tests/fuzz/fuzz.h"

namespace plait::testing {
namespace {

void read(std::string_view input, const ScratchFolder& folder) {
  for (const Question& question : read_questions(folder.write("questions", input))) {
    if (!Range{0, std::ssize(question.choices)}.contains(question.answer))
      fail("the answer is none of the choices");
    if (question.characters.size() != question.choices.size()) fail("a choice has no length");
    for (const Index characters : question.characters) {
      if (characters < 1) fail("a score would be divided by 0");
    }
  }
}

}  // namespace
}  // namespace plait::testing

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  return plait::testing::fuzz(data, size, plait::testing::read);
}
