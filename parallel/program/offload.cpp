#include "parallel/program/offload.h"

#include <algorithm>
#include <vector>

#include "core/device.h"
#include "core/mapped.h"

namespace plait {
namespace {

// The first chunk's way in and the last one's way out overlap with nothing, so there are at least
// so many. Three are on the device at a time, where the activations were.
constexpr Index fewest_chunks = 16;
constexpr Index largest_chunk = Index{1} << 24;

// The length of the kernel's offloaded rows. 0 if it has none.
Index offloaded_length(const Program& program, const Kernel& kernel) {
  Index length = 0;
  for_each_tensor(kernel, [&](const Tensor& x, Access) {
    if (program.is_offloaded(x)) length = x.columns;
  });
  return length;
}

struct Chunk {
  Kernel kernel;
  std::size_t index = 0;               // Of the whole kernel.
  std::vector<kernel::Copy> operands;  // From the host to the device.
  std::vector<RoutineWriter::Pending> copies;
};

// Operands of another length, such as the learning rate, are the same for all chunks.
Chunk chunk_of(Program& program, const Kernel& whole, std::size_t index, Range elements) {
  const Index length = offloaded_length(program, whole);
  Chunk chunk{whole, index};
  for_each_tensor(chunk.kernel, [&](Tensor& x, Access) {
    if (x.columns == length) x = x.slice_columns(elements);
    if (!program.is_offloaded(x)) return;
    chunk.operands.push_back(
        {x, program.allocate(Allocation::Kind::scratch, x.type, 1, x.columns)});
    x = chunk.operands.back().out;
  });
  return chunk;
}

std::vector<Chunk> chunks_of(Program& program, std::span<const Kernel> kernels) {
  Index total = 0;
  for (const Kernel& kernel : kernels) total += offloaded_length(program, kernel);
  const Index size =
      std::min(largest_chunk, round_up(divide_up(total, fewest_chunks), Device::alignment));
  std::vector<Chunk> chunks;
  for (std::size_t index = 0; index < kernels.size(); ++index) {
    const Index length = offloaded_length(program, kernels[index]);
    if (length == 0) chunks.push_back({kernels[index], index});
    for (Index first = 0; first < length; first += size) {
      chunks.push_back(
          chunk_of(program, kernels[index], index, {first, std::min(length, first + size)}));
    }
  }
  return chunks;
}

}  // namespace

void write_elementwise(RoutineWriter& writer, std::span<const Kernel> kernels,
                       const std::function<void(std::size_t)>& written) {
  std::vector<Chunk> chunks = chunks_of(writer.program(), kernels);
  const auto fetch = [&](Chunk& chunk) {
    chunk.copies = mapped(chunk.operands, [&](const kernel::Copy& operand) {
      return writer.start(host_group, {Transfer::Kind::receive, operand.x, operand.out});
    });
  };
  const auto store = [&](Chunk& chunk) {
    chunk.copies = mapped(chunk.operands, [&](const kernel::Copy& operand) {
      return writer.start(host_group, {Transfer::Kind::send, operand.out, operand.x});
    });
  };
  const auto await = [&](const Chunk& chunk) {
    for (const RoutineWriter::Pending& copy : chunk.copies) writer.finish(copy);
  };

  for (std::size_t i = 0; i < chunks.size(); ++i) {
    const bool is_last = i + 1 == chunks.size();
    if (i == 0) fetch(chunks[i]);
    if (!is_last) fetch(chunks[i + 1]);
    await(chunks[i]);
    writer.run(chunks[i].kernel);
    store(chunks[i]);
    if (written && (is_last || chunks[i + 1].index > chunks[i].index)) written(chunks[i].index);
    if (i > 0) await(chunks[i - 1]);
    if (is_last) await(chunks[i]);
  }
}

}  // namespace plait
