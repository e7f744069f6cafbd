#pragma once

#include "data/dataset/decompressor.h"
#include "data/dataset/encode_file.h"
#include "tests/fuzz/fuzz.h"

namespace plait::testing {

// Tokenizes the input as a file of that name, whole and in small parts, and wants the same ids.
inline int fuzz_in_any_parts(const std::uint8_t* data, std::size_t size, std::string_view name) {
  return fuzz(data, size, [&](std::string_view input, const ScratchFolder& folder) {
    const std::filesystem::path path = folder.write(name, input);
    // A few such bytes can stand for gigabytes. They have a target of their own.
    if (Decompressor(path).is_compressed()) return;
    const auto ids_in_parts_of = [&](Index bytes) {
      std::vector<TokenId> ids;
      encode_file(path, *byte_tokenizer(), {.threads = 1, .part_bytes = bytes},
                  [&](auto part) { ids.insert(ids.end(), part.begin(), part.end()); });
      return ids;
    };
    if (ids_in_parts_of(1 << 20) != ids_in_parts_of(61)) fail("the ids depend on the parts");
  });
}

}  // namespace plait::testing
