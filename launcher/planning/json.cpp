#include "data/json.h"

#include "launcher/config/keys.h"
#include "launcher/planning/output.h"

namespace plait {
namespace {

std::string line_of(const Json& object) { return json_text(object) + '\n'; }

Json json_of(const Machine& machine) {
  Json json;
  json["name"] = machine.name;
  json["precision"] = name_of(machine.precision);
  json["memory_bytes"] = machine.memory_bytes;
  json["usable_bytes"] = machine.usable_bytes();
  json["host_memory_bytes"] = machine.host_memory_bytes;
  json["ranks_per_host"] = machine.ranks_per_host;
  json["tflops"] = machine.flops_per_s / 1e12;
  json["memory_bytes_per_s"] = machine.memory_bytes_per_s;
  json["link_bytes_per_s"] = machine.link.bytes_per_s;
  json["network_bytes_per_s"] = machine.network.bytes_per_s;
  json["efficiency"] = machine.efficiency;
  return json;
}

Json json_of(const RankClass& rank) {
  const RankMemory& memory = rank.cost.memory;
  Json json;
  json["pipeline"] = rank.pipeline;
  json["tensor"] = rank.tensor;
  json["parameters"] = rank.parameters;
  json["memory_bytes"] = {{"weights", memory.weights},     {"gradients", memory.gradients},
                          {"optimizer", memory.optimizer}, {"activations", memory.activations},
                          {"other", memory.other},         {"peak", memory.total()},
                          {"offloaded", memory.offloaded}};
  json["sent_bytes"] = {{"data", rank.cost.sent_bytes[data_axis]},
                        {"context", rank.cost.sent_bytes[context_axis]},
                        {"expert", rank.cost.sent_bytes[expert_axis]},
                        {"pipeline", rank.cost.sent_bytes[pipeline_axis]},
                        {"tensor", rank.cost.sent_bytes[tensor_axis]}};
  return json;
}

Json json_of(const PlanSpec& spec, const Plan& plan, const Machine& machine) {
  const Workload& workload = plan.workload;
  const Layout& layout = workload.layout;
  Json json;
  json["layout"] = {{"data", layout.data},
                    {"zero", layout.zero},
                    {"context", layout.context},
                    {"expert", layout.expert},
                    {"pipeline", layout.pipeline},
                    {"order", name_of(layout.order)},
                    {"chunks", layout.chunks},
                    {"tensor", layout.tensor},
                    {"grain", workload.options.grain},
                    {"sequence_parallel", workload.options.between_blocks == Sync::sequence},
                    {"recompute", workload.options.recompute}};
  json["overlap"] = workload.overlaps();
  json["dispatch"] = plan.dispatch() == Dispatch::all_to_all ? "all_to_all" : "gather";
  json["offload"] = workload.optimizer.offload;
  json["micro_batch"] = workload.micro_batch;
  json["micro_batches"] = workload.micro_batches();
  json["peak_memory_bytes"] = plan.peak_memory_bytes();
  json["host_memory_bytes"] = plan.host_memory_bytes(machine, spec.saves_in_background);
  json["estimate"] = {{"step_s", plan.step_s},
                      {"tokens_per_s", plan.tokens_per_s()},
                      {"tokens_per_s_per_device", plan.tokens_per_s() / layout.ranks()},
                      {"tflops", plan.tflops()},
                      {"mfu", plan.mfu(machine)},
                      {"executed_tflops", plan.executed_tflops()},
                      {"idle_share", plan.idle_share}};
  return json;
}

Json json_of(const PlanSpec& spec, const SearchResult& search, const std::vector<Choice>& choices,
             const Machine& machine) {
  Json json;
  json["machine"] = json_of(machine);
  json["candidates"] = search.candidates;
  json["planned"] = search.planned;
  Json& layouts = json["layouts"] = Json::array();
  for (const Choice& choice : choices) {
    layouts.push_back(json_of(spec, choice.plan, machine));
    layouts.back()["overrides"] = overrides_for(spec, choice.candidate);
    if (choice.measured_s) layouts.back()["measured_step_s"] = *choice.measured_s;
  }
  for (const char* key : {"peak_memory_bytes", "host_memory_bytes"}) {
    json[key] = choices.empty() ? Json() : layouts[0][key];
  }
  return json;
}

void add_parameter_counts(Json& json, const Network& network) {
  json["parameters"] = network.parameter_count();
  json["active_parameters"] = network.active_parameter_count();
  json["trained_parameters"] = network.trained_parameter_count();
}

}  // namespace

std::string plan_json(const PlanSpec& spec, const Plan& plan, const Network& network,
                      const Machine& machine, int proved, const Overrides& remedy) {
  const std::optional<Index> steps = spec.steps;
  Json json = json_of(spec, plan, machine);
  json["estimate"]["run_s"] = steps ? Json(*steps * plan.step_s) : Json();
  add_parameter_counts(json, network);
  json["machine"] = json_of(machine);
  json["fits"] = plan.fits(machine);
  json["would_fit_with"] = remedy;
  json["deadlock_free_micro_batches"] = proved;
  for (const RankClass& rank : plan.ranks) json["ranks"].push_back(json_of(rank));
  return line_of(json);
}

std::string search_json(const PlanSpec& spec, const SearchResult& search,
                        const std::vector<Choice>& listed, const Network& network,
                        const Machine& machine, const Overrides& remedy) {
  Json json = json_of(spec, search, listed, machine);
  json["would_fit_with"] = remedy;
  add_parameter_counts(json, network);
  return line_of(json);
}

std::string tune_json(const PlanSpec& spec, const SearchResult& search,
                      const std::vector<Choice>& timed, const Machine& machine,
                      const std::string& written) {
  Json json = json_of(spec, search, timed, machine);
  json["config"] = written;
  return line_of(json);
}

}  // namespace plait
