#pragma once

// The part of Jinja that chat templates use, as Transformers renders it. What it lacks is refused
// by name. A template sees only the variables that it is given.

#include <string>
#include <string_view>

#include "data/jinja/syntax.h"
#include "data/jinja/value.h"

namespace plait::jinja {

// Threads may share one. Faults are refused as "name:line: ...".
class Template {
 public:
  Template(std::string_view source, std::string name)
      : name_(std::move(name)), body_(parse(source, name_)) {}

  // Within the limits of budget.h.
  std::string render(const Dict& variables) const;

 private:
  std::string name_;
  Block body_;
};

}  // namespace plait::jinja
