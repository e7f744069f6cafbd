// Holds the folders of write_peft_folders.py, and their exports, to PEFT's logits.

#include <fmt/ranges.h>
#include <gmock/gmock.h>

#include "data/json.h"
#include "data/weights/safetensors.h"
#include "tests/oracle/checks.h"
#include "tests/support/program.h"

namespace plait::testing {
namespace {

namespace fs = std::filesystem;

class PeftFolder : public ::testing::TestWithParam<std::string> {
 protected:
  std::string plait(const Command& arguments) const {
    const Command offline = {"env", "HF_HUB_OFFLINE=1",
                             "HF_HUB_CACHE=" + (scratch / "hub").string()};
    const Outcome outcome = run_command(joined(offline, plait_command(arguments)));
    EXPECT_EQ(outcome.status, 0) << outcome.err;
    return outcome.out;
  }

  void expect_logits(const Command& source) const {
    const fs::path file = scratch / "logits.safetensors";
    const std::vector<int> prompt = expected["prompt"];
    plait(joined(
        {"generate", "train={device: cpu, threads: 1}", "--max-new-tokens=0",
         "--logits=" + file.string(), fmt::format("--prompt-ids={}", fmt::join(prompt, ","))},
        source));
    EXPECT_LT(largest_difference(logits_in(file), expected_logits(adapter, "loaded")),
              logit_tolerance)
        << source[0];
  }
  void expect_logits_of(const fs::path& folder) const {
    expect_logits({"model.pretrained=" + folder.string()});
  }

  // A copy of the adapter's folder, with these keys in its config.
  void copy_adapter(const std::string& name, const Json& keys) const {
    Json config = read_json(adapter / "adapter_config.json");
    config.update(keys);
    scratch.write(name + "/adapter_config.json", config.dump());
    fs::copy(adapter / "adapter_model.safetensors", scratch / name);
  }

  const fs::path adapter = source_path("tests/oracle/peft") / GetParam();
  const Json expected = read_json(adapter / "expected.json");
  const fs::path base = source_path("tests/oracle") / expected["base"].get<std::string>();
  ScratchFolder scratch;
};

TEST_P(PeftFolder, GivesPeftsLogitsAsItIsMergedAndAfterARunThatChangesNothing) {
  copy_adapter("peft", {{"base_model_name_or_path", base}});
  expect_logits_of(scratch / "peft");
  plait({"export", scratch / "peft", scratch / "merged"});
  expect_logits_of(scratch / "merged");

  scratch.write("tokens.txt", std::string(200, '\5'));
  plait(joined(training_arguments(scratch / "peft", scratch / "run"),
               {"data.train=" + (scratch / "tokens.txt").string(), "data.tokenizer=bytes",
                "train.steps=1", "optimizer.lr=0"}));
  expect_logits_of(scratch / "run");
  plait({"export", scratch / "run", scratch / "again", "--adapter"});
  expect_logits_of(scratch / "again");
  const StoredTensors theirs = open_safetensors(adapter / "adapter_model.safetensors");
  for (const auto& [name, tensor] : open_safetensors(scratch / "again/adapter_model.safetensors")) {
    EXPECT_TRUE(theirs.contains(name)) << name;
  }
}

INSTANTIATE_TEST_SUITE_P(Cases, PeftFolder,
                         ::testing::Values("head", "tied_head", "grown", "shrunk", "saved_ends",
                                           "saved_tied_head", "saved_tied_embedding",
                                           "saved_and_kept_tied", "saved_conv1d", "tied_rows",
                                           "scattered_rows", "multimodal"),
                         [](const auto& name) { return name.param; });

using PeftPlaces = PeftFolder;

TEST_P(PeftPlaces, WeightsBesideAnAdapterAreItsBaseButAConfigAloneIsNot) {
  copy_adapter("both", {{"base_model_name_or_path", "no/such-model"}});
  fs::copy(base, scratch / "both");
  expect_logits_of(scratch / "both");
  copy_adapter("axolotl", {{"base_model_name_or_path", base}});
  fs::copy(base / "config.json", scratch / "axolotl");
  expect_logits_of(scratch / "axolotl");
}

TEST_P(PeftPlaces, OnTheHubItFindsItsBaseAtItsRevision) {
  copy_adapter("hub/models--me--tuned/snapshots/a1",
               {{"base_model_name_or_path", "me/base"}, {"revision", "early"}});
  scratch.write("hub/models--me--tuned/refs/main", "a1");
  scratch.write("hub/models--me--base/refs/early", "b1");
  scratch.write("hub/models--me--base/refs/main", "b2");
  fs::create_directory(scratch / "hub/models--me--base/snapshots");
  fs::copy(base, scratch / "hub/models--me--base/snapshots/b1");
  fs::copy(source_path("tests/oracle/models/llama_linear_padded"),
           scratch / "hub/models--me--base/snapshots/b2");
  expect_logits({"model.pretrained=me/tuned"});
  expect_logits({"model.adapter=me/tuned", "model.pretrained=me/base@b1"});
  plait({"export", "me/tuned", scratch / "out", "--adapter"});
  const Json config = read_json(scratch / "out/adapter_config.json");
  EXPECT_EQ(config["base_model_name_or_path"], "me/base");
  EXPECT_EQ(config["revision"], "early");
}

TEST_P(PeftPlaces, ItsOwnTokenizerTemplateAndEndTokenCount) {
  const auto write_tokenizer = [&](const std::string& folder, const std::string& end) {
    scratch.write(folder + "/tokenizer.json", R"({
        "pre_tokenizer": {"type": "ByteLevel", "add_prefix_space": false},
        "added_tokens": [{"id": 2, "content": "<old>"}, {"id": 3, "content": "<new>"}],
        "model": {"type": "BPE", "merges": [], "vocab": {"a": 0, "b": 1}}})");
    scratch.write(folder + "/tokenizer_config.json", Json{{"eos_token", end}}.dump());
    scratch.write(folder + "/chat_template.jinja",
                  "{% for m in messages %}{{ m.content }}" + end + "{% endfor %}");
  };
  fs::copy(base, scratch / "base");
  write_tokenizer("base", "<old>");
  copy_adapter("peft", {{"base_model_name_or_path", scratch / "base"}});
  write_tokenizer("peft", "<new>");
  const fs::path chats = scratch.write(
      "chats.jsonl",
      R"({"messages": [{"role": "user", "content": "a"}, {"role": "assistant", "content": "b"}]})");
  EXPECT_THAT(plait({"preview", "model.pretrained=" + (scratch / "peft").string(),
                     "data.train=" + chats.string()}),
              ::testing::HasSubstr("b<new>"));
  plait({"export", scratch / "peft", scratch / "merged"});
  EXPECT_EQ(scratch.read("merged/chat_template.jinja"), scratch.read("peft/chat_template.jinja"));
  EXPECT_THAT(read_json(scratch / "merged/config.json")["eos_token_id"], ::testing::Contains(3));
}

INSTANTIATE_TEST_SUITE_P(Cases, PeftPlaces, ::testing::Values("head"),
                         [](const auto& name) { return name.param; });

}  // namespace
}  // namespace plait::testing
