#pragma once

// Plans as people and as scripts read them.

#include <string>
#include <vector>

#include "launcher/model/network.h"
#include "launcher/planning/overrides.h"
#include "launcher/planning/remedy.h"
#include "schedules/planning/search.h"

namespace plait {

// A line each for the machine's sizes and its speeds.
std::string describe(const Machine& machine);

// The whole of what `plan` prints. `proved` is from `prove_free_of_deadlock`. The `remedy` is for a
// plan that does not fit.
std::string describe(const PlanSpec& spec, const Plan& plan, const Network& network,
                     const Machine& machine, int proved, const Overrides& remedy);

// A line for each rectangle of a parameter whose state the rank keeps.
std::string describe_shards(const Plan& plan, int rank);

// A row for each choice, of which there is at least one.
std::string choice_table(const std::vector<Choice>& choices);

// A row for each pipeline rank, in which time runs from left to right.
std::string draw(const Timeline& timeline, int width);

// For scripts, each of these gives one JSON object, with a line end.
std::string plan_json(const PlanSpec& spec, const Plan& plan, const Network& network,
                      const Machine& machine, int proved, const Overrides& remedy);

// `peak_memory_bytes` and `host_memory_bytes` are the first choice's, or null if there is none.
std::string search_json(const PlanSpec& spec, const SearchResult& search,
                        const std::vector<Choice>& listed, const Network& network,
                        const Machine& machine, const Overrides& remedy);

// `timed` has the winner first.
std::string tune_json(const PlanSpec& spec, const SearchResult& search,
                      const std::vector<Choice>& timed, const Machine& machine,
                      const std::string& written);

}  // namespace plait
