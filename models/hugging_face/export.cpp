#include "models/hugging_face/export.h"

#include <set>

#include "core/error.h"
#include "core/file.h"
#include "data/weights/safetensors.h"
#include "models/hugging_face/config.h"
#include "models/side_files.h"
#include "models/text_ends.h"

namespace plait {
namespace {

struct Exported {
  const Parameter* parameter;
  StoredPart part;
  DType type;

  Index bytes() const { return *element_count(part.shape) * size_of(type); }
};

using Shard = std::vector<Exported>;

std::vector<Shard> plan_shards(const std::vector<Parameter>& parameters, const ModelType& family,
                               const StoredWeights& weights, Index shard_bytes) {
  std::vector<Shard> shards;
  std::set<std::string> taken;
  Index room = 0;
  for (const Parameter& parameter : parameters) {
    std::vector<StoredPart> parts = stored_parts(family.hugging_face, parameter);
    if (parts.empty()) {
      refuse(
          "{} has no name in Transformers' {}, so an export would lose it. Give it a row in the "
          "model's table of names.",
          parameter.name, family.hugging_face.architecture);
    }
    for (StoredPart& part : parts) {
      if (!taken.insert(part.name).second) {
        refuse("The model's table of names stores both {} and an earlier parameter as {}.",
               parameter.name, part.name);
      }
      Exported tensor{&parameter, std::move(part), weights.types.at(parameter.name)};
      if (tensor.bytes() > room) {
        shards.emplace_back();
        room = shard_bytes;
      }
      room -= tensor.bytes();
      shards.back().push_back(std::move(tensor));
    }
  }
  return shards;
}

constexpr Index values_at_once = Index{1} << 22;

void write_runs(const Exported& tensor, const ParameterReader& read, SafetensorsWriter& file) {
  const Parameter& parameter = *tensor.parameter;
  const Index step =
      parameter.is_vector ? values_at_once : divide_up(values_at_once, parameter.columns);
  std::vector<float> values;
  for (const StoredRun& run : tensor.part.runs) {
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

void write_shard(const Shard& shard, const ParameterReader& read,
                 const std::filesystem::path& path) {
  std::vector<SafetensorsWriter::Entry> entries;
  for (const Exported& tensor : shard) {
    entries.push_back({tensor.part.name, tensor.type, tensor.part.shape});
  }
  SafetensorsWriter file(path, std::move(entries));
  for (const Exported& tensor : shard) {
    if (tensor.part.transposed) {
      write_transposed(*tensor.parameter, read, file);
    } else {
      write_runs(tensor, read, file);
    }
  }
  file.commit();
}

void write_shards(const std::vector<Shard>& shards, const ParameterReader& read,
                  const std::filesystem::path& folder) {
  if (shards.size() == 1) {
    write_shard(shards.front(), read, folder / "model.safetensors");
    return;
  }
  std::string weight_map;
  Index bytes = 0;
  for (std::size_t i = 0; i < shards.size(); ++i) {
    const std::string name = fmt::format("model-{:05}-of-{:05}.safetensors", i + 1, shards.size());
    write_shard(shards[i], read, folder / name);
    for (const Exported& tensor : shards[i]) {
      weight_map += fmt::format("{}\n  \"{}\": \"{}\"", bytes ? "," : "", tensor.part.name, name);
      bytes += tensor.bytes();
    }
  }
  write_file(folder / "model.safetensors.index.json",
             fmt::format("{{\"metadata\": {{\"total_size\": {}}}, \"weight_map\": {{{}\n}}}}\n",
                         bytes, weight_map));
}

}  // namespace

void make_empty_folder(const std::filesystem::path& folder) {
  std::error_code error;
  create_directories(folder, error);
  if (error) refuse("{}: cannot be made: {}. Name another.", folder.string(), error.message());
  if (!is_empty(folder)) refuse("{}: is not empty. Name a new folder.", folder.string());
}

void export_model(const ModelDescription& model, const StoredWeights& weights,
                  const std::vector<std::filesystem::path>& side_files,
                  const std::vector<ModelType>& families, const std::filesystem::path& folder,
                  Index shard_bytes) {
  const ModelType& family = find_family(families, model.config.type);
  const std::vector<Parameter> parameters = parameters_of(build_module(family, model.config));
  const std::string config = hugging_face_config(model,
                                                 weights.types.contains(parameters.at(0).name)
                                                     ? weights.types.at(parameters.front().name)
                                                     : DType::f32,
                                                 side_files, families);
  if (has_qkv_groups(family.hugging_face) && model.config.heads % standard_qkv_groups != 0) {
    refuse("Transformers' CodeGen needs a multiple of {} heads, and this has {}. Add --as gptj.",
           standard_qkv_groups, model.config.heads);
  }
  const std::vector<Shard> shards = plan_shards(parameters, family, weights, shard_bytes);
  make_empty_folder(folder);
  write_shards(shards, weights.read, folder);
  copy_side_files(side_files, folder);
  add_stop_tokens(folder, model.tokens.trained_ends);
  // Last, because it is what makes the folder a model.
  write_file(folder / "config.json", config);
}

}  // namespace plait
