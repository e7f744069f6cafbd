#include "data/weights/torch_file.h"

#include <array>
#include <cstdio>
#include <memory>

#include <zip.h>

#include "core/error.h"
#include "data/weights/pickle.h"

namespace plait {
namespace {

using Kind = PickleObject::Kind;
using SharedFile = std::shared_ptr<const InputFile>;

struct StorageType {
  std::string_view name;
  Index width;
  std::optional<DType> type;
};

// Old files keep their attention masks as integers or booleans.
constexpr std::array<StorageType, 10> storage_types{{{"FloatStorage", 4, DType::f32},
                                                     {"HalfStorage", 2, DType::f16},
                                                     {"BFloat16Storage", 2, DType::bf16},
                                                     {"DoubleStorage", 8},
                                                     {"LongStorage", 8},
                                                     {"IntStorage", 4},
                                                     {"ShortStorage", 2},
                                                     {"CharStorage", 1},
                                                     {"ByteStorage", 1},
                                                     {"BoolStorage", 1}}};

const StorageType* storage_type(std::string_view name) {
  const auto* type = std::ranges::find(storage_types, name, &StorageType::name);
  return type == storage_types.end() ? nullptr : type;
}

bool is_allowed(std::string_view module, std::string_view name) {
  if (module == "collections") return name == "OrderedDict";
  if (module == "torch") return storage_type(name) != nullptr;
  return module == "torch._utils" && (name == "_rebuild_tensor_v2" || name == "_rebuild_parameter");
}

[[noreturn]] void damaged(std::string_view file, std::string_view cause) {
  refuse("{}: is damaged or cut short: {:.300}. Fetch it again.", file, cause);
}

// A tensor as the pickle describes it: a view of a storage that is kept elsewhere in the file.
struct View {
  std::string_view name;
  std::string_view storage;
  const StorageType* type = nullptr;
  Index start = 0;
  std::vector<Index> shape;
  std::vector<Index> strides;
};

// Takes apart _rebuild_tensor_v2(("storage", type, key, ...), start, shape, strides, ...).
View view_of(std::string_view name, const PickleObject* call, std::string_view file) {
  const auto check = [&](bool holds) {
    if (!holds) damaged(file, fmt::format("{:.200} is not described as a tensor", name));
  };
  const auto item = [&](const PickleObject* object, std::size_t index, Kind kind) {
    check(index < object->items.size() && object->items[index]->kind == kind);
    return object->items[index];
  };
  const auto numbers = [&](const PickleObject* sequence) {
    check(sequence->items.size() <= max_tensor_dimensions);
    std::vector<Index> values(sequence->items.size());
    for (std::size_t i = 0; i < values.size(); ++i) {
      values[i] = item(sequence, i, Kind::integer)->integer;
    }
    return values;
  };
  if (call->text == "_rebuild_parameter") call = item(item(call, 0, Kind::sequence), 0, Kind::call);
  const PickleObject* arguments = item(call, 0, Kind::sequence);
  const PickleObject* id = item(item(arguments, 0, Kind::persistent_id), 0, Kind::sequence);
  View view{.name = name,
            .storage = item(id, 2, Kind::text)->text,
            .type = storage_type(item(id, 1, Kind::name)->text),
            .start = item(arguments, 1, Kind::integer)->integer,
            .shape = numbers(item(arguments, 2, Kind::sequence)),
            .strides = numbers(item(arguments, 3, Kind::sequence))};
  check(view.type != nullptr && view.shape.size() == view.strides.size());
  return view;
}

std::vector<View> views_in(const PickleObject& state, std::string_view file) {
  constexpr std::size_t max_tensors = 100'000;
  constexpr std::size_t max_name_bytes = 1024;
  if (state.kind != Kind::dictionary || state.items.size() > 2 * max_tensors) {
    refuse("{}: does not hold a state dict. Save model.state_dict() itself.", file);
  }
  std::vector<View> views;
  for (std::size_t i = 0; i < state.items.size(); i += 2) {
    if (state.items[i + 1]->kind != Kind::call) continue;
    views.push_back(view_of(state.items[i]->text, state.items[i + 1], file));
    if (std::max(views.back().name.size(), views.back().storage.size()) > max_name_bytes) {
      damaged(file, "a tensor's name is too long");
    }
  }
  return views;
}

bool fits(const View& view, Index elements) {
  const std::optional<Index> count = element_count(view.shape);
  if (!count || *count > elements || view.start < 0 || view.start > elements) return false;
  Index room = elements - 1 - view.start;
  for (std::size_t axis = 0; *count > 0 && axis < view.shape.size(); ++axis) {
    const Index steps = view.shape[axis] - 1;
    const Index stride = view.strides[axis];
    if (stride < 0 || stride > elements || (steps > 0 && stride > room / steps)) return false;
    room -= steps * stride;
  }
  return *count == 0 || room >= 0;
}

// `storage` is the bytes of the file that the view's storage takes.
void add_tensor(StoredTensors& tensors, const View& view, const SharedFile& file, Range storage) {
  if (!fits(view, storage.size() / view.type->width)) {
    damaged(file->path().string(), fmt::format("{} reaches outside its data", view.name));
  }
  tensors[std::string(view.name)] = {.file = file,
                                     .offset = storage.begin + view.start * view.type->width,
                                     .type_name = std::string(view.type->name),
                                     .type = view.type->type,
                                     .shape = view.shape,
                                     .strides = view.strides};
}

// The directory of a zip file whose entries are not compressed, and so can be read by offset.
class Archive {
 public:
  explicit Archive(const InputFile& file)
      : file_(file), name_(file.path().string()), stream_(std::fopen(name_.c_str(), "rbe")) {
    zip_source_t* source = zip_source_filep_create(stream_, 0, -1, nullptr);  // It owns the stream.
    zip_.reset(zip_open_from_source(source, ZIP_RDONLY, nullptr));
    if (!zip_) zip_source_free(source);
    const char* first = zip_ ? zip_get_name(zip_.get(), 0, ZIP_FL_ENC_RAW) : nullptr;
    if (first == nullptr) damaged(name_, "the zip archive's directory cannot be read");
    folder_ = first;
    folder_.resize(folder_.find('/') + 1);
  }

  // The bytes of the file that an entry in the archive's one folder takes. Empty if there is none.
  Range find(std::string_view name) const {
    const std::string path = folder_ + std::string(name);
    zip_stat_t entry;
    if (zip_stat(zip_.get(), path.c_str(), ZIP_FL_ENC_RAW, &entry) != 0 || entry.size == 0)
      return {};
    if (entry.comp_method != ZIP_CM_STORE || entry.encryption_method != ZIP_EM_NONE) {
      refuse("{}: is compressed or encrypted. Use the file as torch.save wrote it.", name_);
    }
    // libzip does not tell where an entry starts, but reading one byte takes its stream there.
    const std::unique_ptr<zip_file_t, int (*)(zip_file_t*)> opened(
        zip_fopen_index(zip_.get(), entry.index, ZIP_FL_COMPRESSED), zip_fclose);
    char byte = 0;
    const Index start = opened && zip_fread(opened.get(), &byte, 1) == 1 ? ftello(stream_) - 1 : -1;
    if (start < 0 || std::cmp_greater(entry.size, file_.size() - start)) {
      damaged(name_, path + " cannot be read");
    }
    return {start, start + static_cast<Index>(entry.size)};
  }

  std::string text(std::string_view name, Index max_bytes) const {
    const Range bytes = find(name);
    return file_.read(bytes.begin, std::min(bytes.size(), max_bytes));
  }

 private:
  const InputFile& file_;
  std::string name_;
  std::FILE* stream_;
  std::unique_ptr<zip_t, void (*)(zip_t*)> zip_{nullptr, zip_discard};
  std::string folder_;
};

StoredTensors open_zip(const SharedFile& file) {
  const std::string name = file->path().string();
  const Archive archive(*file);
  if (archive.text("byteorder", 8) == "big") {
    refuse("{}: is big-endian. Save the weights as safetensors.", name);
  }
  const std::string pickle = archive.text("data.pkl", max_pickle_bytes);
  PickleReader reader(pickle, name, is_allowed);
  StoredTensors tensors;
  for (const View& view : views_in(reader.next(), name)) {
    add_tensor(tensors, view, file, archive.find(fmt::format("data/{}", view.storage)));
  }
  return tensors;
}

// Five pickles: a magic number, a version, the machine, the state dict, and the storages' keys.
// Then each storage, after its number of elements.
StoredTensors open_legacy(const SharedFile& file) {
  const std::string name = file->path().string();
  const std::string pickles = file->read(0, std::min(file->size(), max_pickle_bytes));
  PickleReader reader(pickles, name, is_allowed);
  reader.next();
  if (reader.next().integer != 1001) refuse("{}: was not written by torch.save.", name);
  reader.next();
  const std::vector<View> views = views_in(reader.next(), name);
  std::map<std::string_view, Index> widths;
  for (const View& view : views) widths[view.storage] = view.type->width;

  std::map<std::string_view, Range> storages;
  const PickleObject& keys = reader.next();
  Index start = reader.offset();
  for (const PickleObject* key : keys.items) {
    const auto width = widths.find(key->text);
    if (width == widths.end()) refuse("{}: holds more than a state dict. Save that alone.", name);
    const auto elements = file->read_value<Index>(start);
    start += sizeof elements;
    if (elements < 0 || elements > (file->size() - start) / width->second) {
      damaged(name, fmt::format("the data at byte {} runs past the end", start));
    }
    storages[key->text] = {start, start + elements * width->second};
    start += elements * width->second;
  }
  StoredTensors tensors;
  for (const View& view : views) add_tensor(tensors, view, file, storages[view.storage]);
  return tensors;
}

}  // namespace

StoredTensors open_torch_file(const std::filesystem::path& path) {
  const auto file = std::make_shared<const InputFile>(path);
  refuse_if_lfs_pointer(*file);
  return file->read(0, 2) == "PK" ? open_zip(file) : open_legacy(file);
}

}  // namespace plait
