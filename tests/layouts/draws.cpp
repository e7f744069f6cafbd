#include "tests/layouts/draws.h"

#include "tests/layouts/objectives.h"

namespace plait::testing {

// What sets the newer families' blocks apart from each other, at sizes that any layout can split.
static void draw_own_options(Dice dice, ModelRequest& request) {
  const auto one_of = [&](const char* option, std::initializer_list<const char*> values) {
    request.options[option] = std::string(values.begin()[dice.from(0, values.size() - 1)]);
  };
  const std::string& type = *request.type;
  if (type.starts_with("qwen3_5")) {
    one_of("full_attention_interval", {"2", "2", "3"});
    one_of("linear_num_value_heads", {"6", "12"});
    one_of("linear_value_head_dim", {"5", "8"});
    one_of("linear_conv_kernel_dim", {"2", "4"});
  } else if (type == "gpt_oss") {
    one_of("swiglu_limit", {"0.1", "7"});
  } else if (type == "deepseek_v3") {
    request["kv_heads"] = *request.get("heads");
    one_of("q_lora_rank", {"0", "11"});
    one_of("first_k_dense_replace", {"0", "1"});
    if (*request.get("experts") != 9) return;
    one_of("n_group", {"3"});
    one_of("topk_group", {"2"});
  } else if (type == "gemma4_text") {
    one_of("attention_k_eq_v", {"true", "false"});
    one_of("num_global_key_value_heads", {"1", "3"});
    one_of("hidden_size_per_layer_input", {"0", "5"});
    one_of("logit_cap", {"0", "2"});
    if (dice.flip()) return;
    // Without a window all blocks are of one kind, so any can reuse the first's keys.
    request["window"] = 0;
    request.options["num_kv_shared_layers"] =
        std::to_string(dice.from(1, *request.get("layers") - 1));
  }
}

ModelRequest draw_model(Dice& dice, const Layout& layout) {
  std::vector<ModelType> families = built_in_families();
  if (layout.expert > 1) {
    std::erase_if(families, [](const ModelType& family) { return family.defaults.experts == 0; });
  }
  const ModelType& family = families[dice.from(0, std::ssize(families) - 1)];
  ModelRequest request = small_model(family.name, 0.1);
  request["layers"] = std::max(2, dice.from(layout.stages() / 2, layout.stages() + 1));
  request["heads"] = request.type == "codegen" ? 4 : dice.from(4, 7);
  request["hidden"] = *request.get("heads") * 6;
  request["mlp_hidden"] = dice.from(20, 90);
  if (family.positions == Positions::rotary) {
    if (dice.flip()) request["window"] = 4;
    request["heads"] = 6;
    request["hidden"] = 36;
    request["kv_heads"] = dice.pick({1, 2, 3, 6});
    request["tie_embeddings"] = dice.flip();
  }
  if (request.type == "opt" && dice.flip()) {
    request.options = {{"pre_norm", "false"}, {"embedding_size", "14"}};
  }
  if (family.defaults.experts > 0 || (family.may_have_experts && dice.flip())) {
    request["experts"] = dice.from(std::max(2, layout.expert), 9);
    request["experts_per_token"] = dice.from(2, std::min(4, *request.get("experts")));
    if (dice.flip()) request["expert_hidden"] = dice.from(32, 50);
    if (family.defaults.options.contains("decoder_sparse_step") && dice.flip()) {
      request.options = {{"decoder_sparse_step", "2"}};
    }
  }
  draw_own_options(dice, request);
  return request;
}

Trial draw_transfers(int seed, Trial trial) {
  Dice dice(seed + 3'000'000);
  using enum Dispatch;
  trial.workload.overlap = dice.from(0, 2) > 0;
  trial.workload.dispatch = dice.pick({all_to_all, all_to_all, gather, gather_once});
  trial.workload.machine = preset_machine(dice.pick({"cpu", "h100"}), {});
  return trial;
}

Trial draw_trial(Dice& dice, const Layout& layout, const ModelRequest& request) {
  const int micro_batch = dice.from(1, 3);
  Trial trial = on_layout(make_trial(request, layout.data * micro_batch * dice.from(1, 5)), layout,
                          micro_batch);
  trial.steps = 2;
  trial.workload.tuning.loss_rows = dice.pick({7, 100});
  trial.workload.tuning.stores_attention_dropout = micro_batch > 1;
  trial.workload.tuning.fast_adapters = micro_batch > 1;
  trial.workload.tuning.widens_nf4 = micro_batch > 1;
  return draw_transfers(Dice(dice).from(0, 1'000'000), trial);
}

// The student's sizes let it take any layout that the student does.
static Teacher draw_teacher(Dice& dice, ModelRequest request, int sequence) {
  request["layers"] = *request.get("layers") + dice.from(0, 1);
  request["mlp_hidden"] = dice.from(32, 60);
  return {make_trial(request, 1, sequence).workload.model, schedule_decoder};
}

Trial draw_recipe(int seed, Trial trial, const ModelRequest& request) {
  Dice dice(seed + 1'000'000);
  Workload& workload = trial.workload;
  if (seed % 7 < 2) workload.objective = lookahead;
  if (seed % 7 == 2 && workload.has_documents) workload.objective = contrast;
  if (seed % 7 == 3) {
    workload.objective = dpo(0.1F);
    workload.has_documents = true;
    trial.document_length = 4;
  }
  if (seed % 7 == 4) {
    Dice own(seed + 2'000'000);
    const float temperature = own.pick({1.0F, 2.0F});
    workload.objective = distill(temperature, own.pick({1.0F, 0.5F}));
    workload.teacher = draw_teacher(own, request, workload.sequence);
  }
  if (seed % 5 == 0 && workload.model.target<Decoder>() != nullptr) {
    workload.model = with_capped_logits(workload.model);
  }
  workload.objective = with_z_loss(workload.objective, dice.pick({0.0F, 0.01F}));
  workload.objective = with_balance_loss(workload.objective, dice.pick({0.0F, 0.01F, 1.0F}));
  if (seed % 3 > 0) workload.optimizer.router_bias_rate = 0.01;
  if (dice.flip()) workload.optimizer.type = OptimizerType::muon;
  if (dice.flip()) {
    workload.optimizer.warmup_steps = 0;
    workload.optimizer.decay_steps = 3;
    workload.optimizer.cooldown_steps = 2;
  }
  for (const bool pads = dice.flip(); pads && std::ssize(trial.lengths) < workload.global_batch;) {
    trial.lengths.push_back(dice.from(1, workload.sequence));
  }
  return trial;
}

Trial draw_fine_tuning(int seed, Trial trial) {
  Dice dice(~seed);
  if (dice.flip()) {
    const Lora lora = {dice.from(1, 5), dice.pick({1.0F, 2.5F}), dice.pick({0.0F, 0.2F})};
    const bool by_part = dice.flip();
    trial = with_adapters(trial, lora, by_part, [&] { return dice.from(0, 3) > 0; });
    if (seed % 2 == 0) trial = with_base_in_nf4(trial);
  }
  if (dice.flip()) {
    trial.workload.has_documents = true;
    trial.document_length = 4;
  }
  if (dice.flip()) {
    trial.workload.counts_every_token = false;
    trial.counted_tokens = {5};
    while (std::ssize(trial.counted_tokens) < trial.workload.global_batch) {
      trial.counted_tokens.push_back(dice.pick({0, 0, 1, 6, 11}));
    }
  }
  return trial;
}

ScheduleFunction draw_schedule(int seed) {
  return [seed](Schedule& s, const ScheduleOptions& options) {
    Dice dice(seed);
    for (int rule = dice.from(1, 6); rule > 0; --rule) {
      const Selection some =
          s.if_any(dice.pick({"tokens", "head", "blocks.*.attention.qkv", "blocks.0.attention.out",
                              "blocks.*.mlp.up", "blocks.1.mlp.down", "blocks.0.mlp", "norm"}));
      const Sync sync = dice.pick({Sync::replicated, Sync::sequence});
      const Split split = dice.pick({Split::output, Split::output, Split::input, Split::heads});
      if (dice.from(0, 3) > 0) some.shard(split, dice.pick({0, 4}));
      if (dice.from(0, 3) > 0) some.sync(sync);
      if (dice.flip()) some.checkpoint();
    }
    const Selection experts = s.if_any("blocks.*.mlp.experts");
    if (dice.flip()) experts.shard(Split::experts);
    if (dice.flip())
      experts.shard(Split::hidden, 4).sync(dice.pick({Sync::replicated, Sync::sequence}));
    s[dice.pick({"blocks.*", "blocks.*.*", "**"})].cut_balanced(options.stages);
  };
}

}  // namespace plait::testing
