// A checkpoint's index, less its checksum; one rank's file; and in format 2, the table of blocks.
// What passes `verify` can be read.

#include "data/weights/checkpoint_index.h"
#include "tests/fuzz/fuzz.h"

namespace plait::testing {
namespace {

void open_checkpoint(std::string_view input, const ScratchFolder& folder) {
  const auto [text, files] = two_parts(input);
  const auto [file, table] = two_parts(files);
  // Without right checksums, no change would get past the index. TABLE stands for the table's.
  std::string index(text);
  if (const std::size_t place = index.find("TABLE"); place != std::string::npos) {
    index.replace(place, 5, fmt::format("{:016x}", checksum(std::as_bytes(std::span(table)))));
  }
  folder.write(checkpoint_index_name, fmt::format("{},\"xxh3\":\"{:016x}\"}}\n", index,
                                                  checksum(std::as_bytes(std::span(index)))));
  folder.write("rank-00000.safetensors", file);
  folder.write(block_table_name, table);
  const Checkpoint checkpoint(folder.path());
  checkpoint.verify();
  for (const auto& [name, tensor] : read_checkpoint_index(folder.path()).tensors) {
    const Parameter parameter{.name = name, .rows = tensor.rows, .columns = tensor.columns};
    std::vector<float> values(parameter.size());
    try {
      checkpoint.reader(StateKind::weight)(parameter, parameter.whole(), values);
    } catch (const InputError& error) {
      fail("a verified tensor cannot be read: {}", error.what());
    }
  }
}

}  // namespace
}  // namespace plait::testing

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  return plait::testing::fuzz(data, size, plait::testing::open_checkpoint);
}
