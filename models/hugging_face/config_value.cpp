#include "data/json_fields.h"
#include "plait/model_type.h"

namespace plait {

ConfigValue::ConfigValue(const JsonField& value, const JsonField& file)
    : value_(std::make_shared<JsonField>(value)), file_(&file) {}

ConfigValue::operator bool() const { return static_cast<bool>(*value_); }

ConfigValue ConfigValue::operator[](const std::string& key) const {
  return {(*value_)[key], *file_};
}

std::vector<ConfigValue> ConfigValue::items() const {
  std::vector<ConfigValue> values;
  for (const JsonField& item : value_->items()) values.emplace_back(item, *file_);
  return values;
}

std::vector<std::string> ConfigValue::keys() const {
  std::vector<std::string> names;
  for (const auto& [name, value] : value_->members()) names.emplace_back(name);
  return names;
}

ConfigValue ConfigValue::in_file(const std::string& key) const { return {(*file_)[key], *file_}; }

bool ConfigValue::flag() const { return value_->flag(); }
int ConfigValue::count(int limit) const { return static_cast<int>(value_->count(limit)); }
double ConfigValue::number() const { return value_->number(); }
const std::string& ConfigValue::text() const { return value_->text(); }
std::string ConfigValue::json() const { return value_->json().dump(); }

void ConfigValue::refuse_as_not(std::string_view expected) const {
  value_->refuse_as_not(expected);
}

}  // namespace plait
