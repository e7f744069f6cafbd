#pragma once

// Plans as scripts read them. Each function gives one JSON object, with a line end.

#include <string>
#include <vector>

#include "launcher/model/network.h"
#include "launcher/planning/overrides.h"
#include "schedules/planning/search.h"

namespace plait {

std::string plan_json(const PlanSpec& spec, const Plan& plan, const Network& network,
                      const Machine& machine, int proved);

// `peak_memory_bytes` and `host_memory_bytes` are the first choice's, or null if there is none.
std::string search_json(const PlanSpec& spec, const SearchResult& search,
                        const std::vector<Choice>& listed, const Network& network,
                        const Machine& machine);

// `timed` has the winner first.
std::string tune_json(const PlanSpec& spec, const SearchResult& search,
                      const std::vector<Choice>& timed, const Machine& machine,
                      const std::string& written);

}  // namespace plait
