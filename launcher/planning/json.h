#pragma once

// Plans as scripts read them. Each function gives one JSON object, with a line end.

#include <string>
#include <vector>

#include "launcher/config/config.h"
#include "launcher/model/model.h"
#include "schedules/planning/search.h"

namespace plait {

std::string plan_json(const Config& config, const Plan& plan, const Model& model,
                      const Machine& machine, int proved);

// `peak_memory_bytes` and `host_memory_bytes` are the first choice's, or null if there is none.
std::string search_json(const Config& config, const SearchResult& search,
                        const std::vector<Choice>& listed, const Model& model,
                        const Machine& machine);

// `timed` and `measured_s` go together, with the winner first.
std::string tune_json(const Config& config, const SearchResult& search,
                      const std::vector<Choice>& timed, const std::vector<double>& measured_s,
                      const Machine& machine, const std::string& written);

}  // namespace plait
