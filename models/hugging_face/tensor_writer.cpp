#include "models/hugging_face/tensor_writer.h"

#include "core/mapped.h"

namespace plait {
namespace {

constexpr Index values_at_once = Index{1} << 22;

void write_runs(const Parameter& parameter, const std::vector<StoredRun>& runs,
                const ParameterReader& read, SafetensorsWriter& file) {
  const Index step =
      parameter.is_vector() ? values_at_once : divide_up(values_at_once, parameter.columns);
  std::vector<float> values;
  for (const StoredRun& run : runs) {
    for (Index first = run.features.begin; first < run.features.end; first += step) {
      const Region region =
          parameter.region_of({.features = intersect(run.features, {first, first + step})});
      values.resize(region.size());
      read(parameter, region, values);
      file.append(values);
    }
  }
}

void write_transposed(const Parameter& parameter, const ParameterReader& read,
                      SafetensorsWriter& file) {
  const Index step = divide_up(values_at_once, parameter.rows);
  std::vector<float> values;
  std::vector<float> swapped;
  for (Index first = 0; first < parameter.columns; first += step) {
    const Index columns = std::min(step, parameter.columns - first);
    values.resize(parameter.rows * columns);
    swapped.resize(values.size());
    read(parameter, {{0, parameter.rows}, {first, first + columns}}, values);
    for (Index column = 0; column < columns; ++column) {
      for (Index row = 0; row < parameter.rows; ++row) {
        swapped[column * parameter.rows + row] = values[row * columns + column];
      }
    }
    file.append(swapped);
  }
}

// As Packing::interleaved has it.
void write_interleaved(const Parameter& parameter, const ParameterReader& read,
                       SafetensorsWriter& file) {
  const Index rows = parameter.rows / parameter.experts;
  const Index parts = std::ssize(parameter.parts) / parameter.experts;
  std::vector<float> values(rows * parameter.columns);
  for (Index expert = 0; expert < parameter.experts; ++expert) {
    read(parameter, {Range{0, rows}.shifted(expert * rows), {0, parameter.columns}}, values);
    file.append(tabulated(std::ssize(values), [&](Index index) {
      const Index output = index % rows;
      return values[(output % parts * (rows / parts) + output / parts) * parameter.columns +
                    index / rows];
    }));
  }
}

void write_copy(const StoredTensor& tensor, SafetensorsWriter& file) {
  if (tensor.shape.size() > 2) {
    for (Index index = 0; index < tensor.shape[0]; ++index) write_copy(tensor.at(index), file);
    return;
  }
  const Index rows = tensor.shape.size() == 2 ? tensor.shape[0] : 1;
  std::vector<float> values(tensor.shape.back());
  for (Index row = 0; row < rows; ++row) {
    tensor.read({{row, row + 1}, {0, std::ssize(values)}}, values);
    file.append(values);
  }
}

}  // namespace

PlannedTensor plan_tensor(const Parameter& parameter, const StoredPart& part, DType type,
                          const ParameterReader& read) {
  return {{part.name, type, part.shape}, [parameter, part, &read](SafetensorsWriter& file) {
            if (part.transposed && part.is_stack) return write_interleaved(parameter, read, file);
            if (part.transposed) return write_transposed(parameter, read, file);
            write_runs(parameter, part.runs, read, file);
          }};
}

PlannedTensor plan_copy(const std::string& name, const StoredTensor& tensor) {
  StoredTensor rows = tensor;
  if (rows.shape.empty()) rows.shape = rows.strides = {1};
  return {{name, tensor.type.value(), tensor.shape}, std::bind_front(write_copy, rows)};
}

void write_tensors(std::span<const PlannedTensor> tensors, const std::filesystem::path& file) {
  std::vector<SafetensorsWriter::Entry> entries;
  for (const PlannedTensor& tensor : tensors) entries.push_back(tensor.entry);
  SafetensorsWriter writer(file, std::move(entries));
  for (const PlannedTensor& tensor : tensors) tensor.write(writer);
  writer.commit();
}

}  // namespace plait
