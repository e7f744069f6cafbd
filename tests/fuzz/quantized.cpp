// A config's quantization_config, and after it a safetensors file.

#include "data/weights/quantized.h"

#include "data/json_fields.h"
#include "data/weights/safetensors.h"
#include "tests/fuzz/fuzz.h"
#include "tests/fuzz/stored_tensors.h"

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  using namespace plait;
  return testing::fuzz(data, size, [](std::string_view input, const auto& folder) {
    const auto [config, file] = testing::two_parts(input);
    const Json quantization = parse_json(config, "config.json");
    testing::read_all(dequantized(open_safetensors(folder.write("model.safetensors", file)),
                                  JsonField(quantization, "config.json")));
  });
}
