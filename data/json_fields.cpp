#include "data/json_fields.h"

#include "core/error.h"
#include "core/mapped.h"

namespace plait {

std::string JsonField::place() const {
  return fmt::format("{}: {:.200}", file_, key_.empty() ? "the content" : key_);
}

JsonField JsonField::operator[](const std::string& key) const {
  static const Json absent;
  if (!value_->is_object()) refuse_as_not("an object");
  const auto member = value_->find(key);
  return {member == value_->end() ? absent : *member, file_, key_.empty() ? key : key_ + "." + key};
}

std::vector<std::pair<std::string, JsonField>> JsonField::members() const {
  if (!value_->is_object()) refuse_as_not("an object");
  std::vector<std::pair<std::string, JsonField>> members;
  for (const auto& member : value_->items()) {
    members.emplace_back(member.key(), (*this)[member.key()]);
  }
  return members;
}

std::vector<JsonField> JsonField::items() const {
  if (!value_->is_array()) refuse_as_not("a list");
  return tabulated(value_->size(), [&](std::size_t i) {
    return JsonField((*value_)[i], file_, fmt::format("{:.200}[{}]", key_, i));
  });
}

bool JsonField::flag() const {
  if (!value_->is_boolean()) refuse_as_not("true or false");
  return value_->get<bool>();
}

const std::string& JsonField::text() const {
  if (!value_->is_string()) refuse_as_not("text");
  return value_->get_ref<const std::string&>();
}

double JsonField::number() const {
  if (!value_->is_number()) refuse_as_not("a number");
  return value_->get<double>();
}

Index JsonField::count(Index limit) const {
  const Index value = value_->is_number_integer() ? value_->get<Index>() : -1;
  if (value < 0 || value > limit) refuse_as_not(fmt::format("a whole number from 0 to {}", limit));
  return value;
}

std::vector<Index> JsonField::counts(Index max_items) const {
  if (std::ssize(*value_) > max_items) {
    refuse_as_not(fmt::format("a list of at most {} numbers", max_items));
  }
  return mapped(items(), [](const JsonField& item) { return item.count(); });
}

Range JsonField::range() const {
  const std::vector<Index> ends = counts(2);
  if (ends.size() != 2 || ends[0] > ends[1]) refuse_as_not("a begin and an end");
  return {ends[0], ends[1]};
}

void JsonField::refuse_as_not(std::string_view expected) const {
  refuse("{} is {:.80}, but must be {}.", place(), *this ? value_->dump() : "missing", expected);
}

}  // namespace plait
