#include "data/hub/hub.h"

#include <cstdlib>
#include <deque>
#include <map>

#include "core/file.h"
#include "data/hub/http.h"
#include "tests/data/mock_server.h"
#include "tests/support/errors.h"
#include "tests/support/program.h"
#include "tests/support/scratch_folder.h"

namespace plait::testing {
namespace {

namespace fs = std::filesystem;
using ::testing::AllOf;
using ::testing::Contains;
using ::testing::Each;
using ::testing::ElementsAre;
using ::testing::HasSubstr;
using ::testing::IsEmpty;
using ::testing::Not;
using ::testing::SizeIs;
using ::testing::ThrowsMessage;
using Files = std::map<std::string, std::string>;

Files files_in(const fs::path& folder) {
  Files files;
  for (const auto& entry : fs::directory_iterator(folder)) {
    files[entry.path().filename()] = read_text(entry, 100'000);
  }
  return files;
}

std::string fixture(const std::string& name) {
  return read_text(source_path("tests/data/fixtures/" + name), 100'000);
}

// An answer whose end only the closing of the connection marks.
std::string without_length(const std::string& body) { return "HTTP/1.0 200 Mock\r\n\r\n" + body; }

std::string path_of(const std::string& request) {
  const std::size_t begin = request.find('/');
  return request.substr(begin, request.find(' ', begin) - begin);
}

std::string redirect(const std::string& to) {
  return http_response(302, "", "Location: " + to + "\r\n");
}

auto fails_with(const std::string& part) { return ThrowsMessage<RunError>(HasSubstr(part)); }

const std::string real_weights = fixture("tensors.safetensors");
const std::string sign_in_page = "\n<!DOCTYPE html>\n<p>Please sign in</p>";

// A hub with the one model org/tiny.
class Hub : public ::testing::Test {
 protected:
  Hub() {
    setenv("HF_ENDPOINT", (hub.url() + "/").c_str(), 1);
    setenv("HF_HOME", home.path().c_str(), 1);
    setenv("HF_TOKEN", "hf_secret", 1);
    setenv("no_proxy", "*", 1);
    for (const char* name :
         {"HF_HUB_CACHE", "HF_HUB_OFFLINE", "HF_TOKEN_PATH", "HUGGINGFACE_HUB_CACHE",
          "TRANSFORMERS_OFFLINE", "HUGGING_FACE_HUB_TOKEN"}) {
      unsetenv(name);
    }
  }

  std::string answer(const std::string& request) {
    const std::string path = path_of(request);
    const std::string file = path.substr(path.rfind('/') + 1);
    if (!path.starts_with("/org/tiny/resolve/")) return http_response(404);
    if (std::deque<std::string>& queue = scripted[file]; !queue.empty()) {
      std::string response = queue.front();
      queue.pop_front();
      return response;
    }
    const std::string commit = "X-Repo-Commit: c0ffee\r\n";
    if (!files.contains(file)) {
      return http_response(404, "not found", commit + "X-Error-Code: EntryNotFound\r\n");
    }
    return http_response(200, files[file], commit);
  }

  static fs::path model() { return local_folder("org/tiny", HubFiles::model); }
  static std::string weights() { return files_in(model()).at("model.safetensors"); }

  // The first four bytes of the weights, on a connection that then breaks.
  static std::string broken() {
    const std::string whole = http_response(200, real_weights);
    return whole.substr(0, whole.size() - real_weights.size() + 4);
  }

  // Makes everything in the cache older than this process, as it is for a job that starts later.
  void start_another_job() {
    for (const auto& entry : fs::recursive_directory_iterator(home.path())) {
      fs::last_write_time(entry, fs::file_time_type::clock::now() - std::chrono::hours(1));
    }
    scripted.clear();
    hub.take_requests();
  }

  // What Hugging Face's client leaves after it has fetched these files and no others.
  void cache_as_their_client(const Files& fetched) {
    home.write("hub/models--org--tiny/refs/main", "c0ffee");
    fs::create_directories(snapshot);
    for (const auto& [name, content] : fetched) {
      home.write("hub/models--org--tiny/blobs/of-" + name, content);
      fs::create_symlink("../../blobs/of-" + name, snapshot / name);
    }
  }

  // The lines for the user while the model is fetched.
  static std::vector<std::string> notices() {
    std::vector<std::string> lines;
    local_folder("org/tiny", HubFiles::model,
                 {[&](const std::string& line) { lines.push_back(line); }});
    return lines;
  }

  ScratchFolder home;
  fs::path snapshot = home / "hub/models--org--tiny/snapshots/c0ffee";
  fs::path absent = home / "hub/models--org--tiny/.no_exist/c0ffee";
  Files files = {
      {"config.json", "{}"}, {"tokenizer.json", "[]"}, {"model.safetensors", real_weights}};
  std::map<std::string, std::deque<std::string>> scripted;  // the next answers for a file
  MockServer hub{[this](const std::string& request) { return answer(request); }};
};

TEST_F(Hub, FetchesOnlyWhatIsNeededAndOnlyOnce) {
  const Files expected = files;
  files["pytorch_model.bin"] = files["README.md"] = "not needed";
  EXPECT_EQ(files_in(local_folder("org/tiny", HubFiles::config)), (Files{{"config.json", "{}"}}));
  EXPECT_EQ(local_folder("org/tiny", HubFiles::tokenizer), snapshot);
  EXPECT_EQ(files_in(snapshot), (Files{{"config.json", "{}"}, {"tokenizer.json", "[]"}}));

  std::string last;
  local_folder("org/tiny", HubFiles::model,
               {.progress = [&](std::string_view task, Index done, Index total) {
                 last = fmt::format("{} {}/{}", task, done, total);
               }});
  EXPECT_EQ(last,
            fmt::format("Downloading org/tiny/model.safetensors {0}/{0}", real_weights.size()));
  EXPECT_EQ(files_in(snapshot), expected);
  EXPECT_EQ(home.read("hub/models--org--tiny/refs/main"), "c0ffee");
  start_another_job();
  EXPECT_EQ(model(), snapshot);
  EXPECT_THAT(hub.take_requests(), IsEmpty());
}

TEST_F(Hub, ManyAskingAtOnceShareOneDownload) {
  std::vector<std::jthread> threads(4);
  for (std::jthread& thread : threads)
    thread = std::jthread([] { EXPECT_EQ(weights(), real_weights); });
  threads.clear();
  EXPECT_THAT(hub.take_requests(), AllOf(Contains(HasSubstr("/model.safetensors ")).Times(1),
                                         Contains(HasSubstr("/config.json ")).Times(1)));
}

TEST_F(Hub, FetchesShardsOrOldWeightsAndRemembersThatThereIsNoTokenizer) {
  files = {{"config.json", "{}"},
           {"pytorch_model.bin.index.json", R"({"weight_map": {"a": "1.bin", "b": "2.bin"}})"},
           {"1.bin", fixture("zip.bin")},
           {"2.bin", fixture("legacy.bin")}};
  EXPECT_EQ(files_in(model()), files);
  hub.take_requests();
  fs::remove(snapshot / "2.bin");
  EXPECT_EQ(files_in(model()), files);
  EXPECT_THAT(hub.take_requests(), ElementsAre(HasSubstr("/2.bin ")));
}

TEST_F(Hub, AnIndexCannotLeadOutOfItsFolder) {
  files = {{"config.json", "{}"},
           {"model.safetensors.index.json", R"({"weight_map": {"a": "../x"}})"}};
  EXPECT_THAT(model, refuses("index.json", "../x"));
}

TEST_F(Hub, CompletesWhatHuggingFacesClientHasCached) {
  cache_as_their_client(files);
  files["tokenizer_config.json"] = files["generation_config.json"] = "{}";
  EXPECT_EQ(files_in(model()), files);
  EXPECT_THAT(hub.take_requests(), Each(Not(HasSubstr("/model.safetensors"))));
  EXPECT_TRUE(is_symlink(snapshot / "model.safetensors"));
  start_another_job();
  EXPECT_EQ(model(), snapshot);
  EXPECT_THAT(hub.take_requests(), IsEmpty());
}

TEST_F(Hub, CompletesTheShardsThatAReaderWouldChoose) {
  files = {{"config.json", "{}"},
           {"pytorch_model.bin", fixture("zip.bin")},
           {"model.safetensors.index.json", R"({"weight_map": {"a": "1.safetensors"}})"}};
  cache_as_their_client(files);
  files["1.safetensors"] = real_weights;
  EXPECT_EQ(files_in(model()), files);
}

TEST_F(Hub, AUsableCacheOutlastsAnOutageWhichAJobMeetsOnce) {
  cache_as_their_client(files);
  files["tokenizer_config.json"] = "{}";
  for (const std::string& outage :
       {http_response(503), http_response(401), http_response(200, sign_in_page)}) {
    scripted["tokenizer_config.json"].assign(9, outage);
    EXPECT_THAT(notices(), ElementsAre(AllOf(HasSubstr("cached"), HasSubstr("org/tiny"))));
    hub.take_requests();
    EXPECT_THAT(notices(), SizeIs(1));
    EXPECT_THAT(hub.take_requests(), IsEmpty());
    start_another_job();
  }
  EXPECT_THAT(notices(), IsEmpty());
  EXPECT_EQ(files_in(snapshot), files);
}

TEST_F(Hub, NoWrongAnswerIsKeptForAnyFile) {
  files["merges.txt"] = "a b\nc d\n";
  files["tokenizer_config.json"] = R"({"eos_token": "</s>"})";
  files["chat_template.jinja"] = "<s>{{ messages }}";
  for (const auto& [name, content] : files) {
    for (const std::string& wrong :
         {http_response(200, sign_in_page), http_response(200, R"({"error": "No access"})"),
          without_length(content.substr(0, content.size() / 2))}) {
      fs::remove_all(home / "hub");
      scripted[name].assign(2, wrong);
      EXPECT_THAT(model, ThrowsMessage<std::runtime_error>(HasSubstr(name + " from http")))
          << wrong;
      for (const auto& entry : fs::recursive_directory_iterator(home.path())) {
        EXPECT_FALSE(entry.path().filename().string().starts_with(name)) << entry;
      }
      start_another_job();
      EXPECT_EQ(files_in(model()), files) << name;
    }
  }
}

TEST_F(Hub, ABodyWithoutALengthIsCheckedByItsFormatOrByAskingForItsSize) {
  files["merges.txt"] = "a b\nc d\n";
  scripted["merges.txt"] = {without_length("a b\n")};
  scripted["model.safetensors"].assign(2, without_length(real_weights));
  EXPECT_EQ(files_in(model()), files);
}

// The hashes are those of `git hash-object` and `sha256sum`.
TEST_F(Hub, AFileIsKeptOnlyIfItHasTheHashThatTheHubGives) {
  const std::string commit = "X-Repo-Commit: c0ffee\r\n";
  const std::string of_config = commit + "ETag: W/\"9e26dfeeb6e641a33dae4961196235bdb965b21b\"\r\n";
  scripted["config.json"] = {http_response(200, "[]", of_config),
                             http_response(200, "{}", of_config)};
  EXPECT_THAT(model, refuses("config.json from " + hub.url(), "hash"));

  std::string sent = real_weights;
  sent.back() ^= 1;
  MockServer store([&](const std::string& /*request*/) {
    return http_response(200, sent, "ETag: \"" + std::string(64, 'a') + "\"\r\n");
  });
  const std::string to_store =
      http_response(302, "",
                    commit + "Location: " + store.url() +
                        "/blob\r\n"
                        "X-Linked-ETag: "
                        "\"30f8335ec3c3f56cfcec3bc0d8185c4d067f9ea9421e0cce4362f69d95a9436e\"\r\n");
  scripted["model.safetensors"] = {to_store, to_store};
  EXPECT_THAT(model,
              fails_with("model.safetensors from " + hub.url() + " was not kept, since its hash"));
  EXPECT_FALSE(fs::exists(snapshot / "model.safetensors"));
  sent = real_weights;
  EXPECT_EQ(weights(), real_weights);
}

TEST_F(Hub, ReplacesWhatIsAlreadyCachedWrongly) {
  model();
  home.write((snapshot / "config.json").string(), sign_in_page);
  home.write((snapshot / "added_tokens.json").string(), sign_in_page);
  home.write((snapshot / "model.safetensors").string(), real_weights.substr(0, 100));
  EXPECT_EQ(files_in(model()), files);

  fs::remove(snapshot / "model.safetensors");
  home.write((absent / "model.safetensors").string(), "");
  EXPECT_EQ(files_in(model()), files);
  EXPECT_FALSE(exists(absent / "model.safetensors"));
}

TEST_F(Hub, OnlyTheHubsOwnWordIsRecordedAsAnAbsence) {
  files["tokenizer_config.json"] = "{}";
  for (const char* headers : {"", "X-Repo-Commit: c0ffee\r\n", "X-Error-Code: EntryNotFound\r\n"}) {
    fs::remove_all(home / "hub");
    scripted["tokenizer_config.json"] = {http_response(404, "", headers)};
    scripted["model.safetensors"].assign(2, http_response(404, "", headers));
    EXPECT_THAT(model, refuses("safetensors"));
    EXPECT_TRUE(exists(absent / "added_tokens.json"));
    EXPECT_FALSE(exists(absent / "tokenizer_config.json") || exists(absent / "model.safetensors"));
    // The other ranks of the job must come to the same tokenizer.
    EXPECT_FALSE(exists(local_folder("org/tiny", HubFiles::tokenizer) / "tokenizer_config.json"));
    start_another_job();
    EXPECT_EQ(files_in(model()), files);
  }
}

TEST_F(Hub, WaitsOutARateLimitAndSaysSo) {
  const auto limited = [](int seconds) {
    return http_response(429, "", fmt::format("RateLimit: \"resolvers\";r=0;t={}\r\n", seconds));
  };
  scripted["config.json"].assign(5, limited(0));
  scripted["config.json"].push_back(limited(1));
  EXPECT_THAT(notices(), ElementsAre(HasSubstr("Waiting 1 s")));
  EXPECT_EQ(files_in(snapshot), files);

  fs::remove(snapshot / "model.safetensors");
  scripted["model.safetensors"] = {limited(86'400)};
  EXPECT_THAT(model, fails_with("status 429, and asks for a wait of 86400 s"));
}

TEST(RateLimit, TheWaitIsTheLongestThatAnyHeaderAsksFor) {
  constexpr std::time_t now = 1'800'000'000;  // 15 January 2027, at 08:00:00
  EXPECT_EQ(asked_wait_s(R"("api";r=7;t=290, "resolvers"; r=0; t=55)", "", now), 55);
  EXPECT_EQ(asked_wait_s(R"("api";r=0;t=5)", "120", now), 120);
  EXPECT_EQ(asked_wait_s("", "Fri, 15 Jan 2027 08:00:30 GMT", now), 30);
  EXPECT_EQ(asked_wait_s("", "Fri, 15 Jan 2027 07:00:00 GMT", now), 0);
  EXPECT_EQ(asked_wait_s(R"("api";r=7;t=290)", "soon", now), std::nullopt);
}

TEST_F(Hub, FollowsAMirrorToAnotherHubWithoutTheToken) {
  MockServer mirror(
      [&](const std::string& request) { return redirect(hub.url() + path_of(request)); });
  setenv("HF_ENDPOINT", mirror.url().c_str(), 1);
  EXPECT_EQ(model(), snapshot);
  EXPECT_EQ(files_in(snapshot), files);
  EXPECT_TRUE(exists(absent / "added_tokens.json"));
  EXPECT_THAT(mirror.take_requests(), Each(HasSubstr("hf_secret")));
  EXPECT_THAT(hub.take_requests(), Each(Not(HasSubstr("hf_secret"))));

  fs::remove(snapshot / "model.safetensors");
  scripted["model.safetensors"] = {http_response(401)};
  EXPECT_THAT(model, refuses(hub.url() + " denies", "HF_ENDPOINT"));
}

TEST_F(Hub, AFileStoresNotFoundIsAFaultAndNoAbsence) {
  MockServer storage([](const std::string&) { return http_response(404); });
  scripted["model.safetensors"] = {redirect(storage.url() + "/blobs/model.safetensors")};
  EXPECT_THAT(model, fails_with("status 404"));
  EXPECT_EQ(weights(), real_weights);
}

TEST_F(Hub, ObeysTheOlderVariablesUnlessTheNewerAreSet) {
  unsetenv("HF_TOKEN");
  setenv("HUGGING_FACE_HUB_TOKEN", "hf_older", 1);
  setenv("HUGGINGFACE_HUB_CACHE", (home / "older").c_str(), 1);
  setenv("TRANSFORMERS_OFFLINE", "1", 1);
  EXPECT_THAT(model, refuses("unset TRANSFORMERS_OFFLINE"));
  setenv("HF_HUB_OFFLINE", "0", 1);
  EXPECT_EQ(model(), home / "older/models--org--tiny/snapshots/c0ffee");
  EXPECT_THAT(hub.take_requests(), Each(HasSubstr("Bearer hf_older")));
  setenv("HF_TOKEN", "hf_newer", 1);
  setenv("HF_HUB_CACHE", (home / "hub").c_str(), 1);
  EXPECT_EQ(model(), snapshot);
  EXPECT_THAT(hub.take_requests(), Each(HasSubstr("Bearer hf_newer")));
}

TEST_F(Hub, NeverMixesTheFilesOfTwoCommits) {
  local_folder("org/tiny", HubFiles::tokenizer);
  scripted["model.safetensors"] = {
      http_response(200, "newer and longer", "X-Repo-Commit: beef\r\n")};
  EXPECT_EQ(weights(), real_weights);
  EXPECT_THAT(hub.take_requests().back(), HasSubstr("/resolve/c0ffee/model.safetensors"));
}

TEST_F(Hub, AsksForTheCommitIfAMirrorLeavesItOut) {
  scripted["config.json"] = {http_response(200, "{}")};
  EXPECT_EQ(model(), snapshot);
  fs::remove_all(home / "hub");
  scripted["config.json"] = {http_response(200, "{}"), http_response(501)};
  EXPECT_EQ(files_in(model()), files);
}

TEST_F(Hub, OfflineUsesTheCacheAlone) {
  local_folder("org/tiny", HubFiles::tokenizer);
  hub.take_requests();
  setenv("HF_HUB_OFFLINE", "1", 1);
  EXPECT_EQ(local_folder("org/tiny", HubFiles::tokenizer), snapshot);
  EXPECT_THAT(model, refuses("org/tiny", "HF_HUB_OFFLINE"));
  EXPECT_THAT(hub.take_requests(), IsEmpty());
}

TEST_F(Hub, AFolderOrAPathIsNeverSentToTheHub) {
  EXPECT_EQ(local_folder(home.path(), HubFiles::model), home.path());
  for (const char* path : {"/absent", "./absent", "../absent", "a/b/c", "a b/c", "a/", ""}) {
    EXPECT_THAT([&] { local_folder(path, HubFiles::model); }, refuses("no such folder"));
  }
  EXPECT_THAT(hub.take_requests(), IsEmpty());
}

TEST_F(Hub, NamesAnUnknownOrGatedModel) {
  EXPECT_THAT([] { local_folder("org/typo", HubFiles::model); },
              refuses("org/typo", "no such model"));
  scripted["config.json"] = {http_response(401)};
  EXPECT_THAT(model, refuses("HF_TOKEN"));
}

TEST_F(Hub, TheTokenStaysWithTheHub) {
  MockServer storage([](const std::string&) { return http_response(200, real_weights); });
  scripted["model.safetensors"] = {
      http_response(307, "", "Location: /org/tiny/resolve/moved/model.safetensors\r\n"),
      http_response(302, "moved", "Location: " + storage.url() + "/blob\r\n")};
  EXPECT_EQ(weights(), real_weights);
  EXPECT_THAT(hub.take_requests(), Each(HasSubstr("Authorization: Bearer hf_secret\r\n")));
  EXPECT_THAT(storage.take_requests(), ElementsAre(Not(HasSubstr("hf_secret"))));
}

TEST_F(Hub, RefusesEndlessRedirectsAndOnesToFiles) {
  scripted["config.json"] = {redirect("file://" + home.write("local.txt", "{}").string())};
  EXPECT_THAT(model, refuses("not secure"));
  scripted["config.json"].assign(20, redirect("config.json"));
  EXPECT_THAT(model, refuses("redirects", "10 "));
}

TEST_F(Hub, GoesOnWhereAConnectionBrokeOff) {
  scripted["model.safetensors"] = {
      broken(), http_response(503, "busy"),
      http_response(206, real_weights.substr(4),
                    fmt::format("Content-Range: bytes 4-{}/{}\r\n", real_weights.size() - 1,
                                real_weights.size()))};
  EXPECT_EQ(weights(), real_weights);
  EXPECT_THAT(hub.take_requests().back(), HasSubstr("Range: bytes=4-\r\n"));
}

TEST_F(Hub, StartsAgainIfTheServerIgnoresTheRange) {
  scripted["model.safetensors"] = {broken()};
  EXPECT_EQ(weights(), real_weights);
}

TEST_F(Hub, AFailedDownloadLeavesNothingAndShowsNoToken) {
  scripted["model.safetensors"].assign(5, broken());
  EXPECT_THAT(model,
              ThrowsMessage<RunError>(AllOf(HasSubstr("org/tiny/model.safetensors"),
                                            HasSubstr("5 times"), Not(HasSubstr("secret")))));
  EXPECT_EQ(files_in(snapshot).size(), 2);
  EXPECT_EQ(weights(), real_weights);
}

}  // namespace
}  // namespace plait::testing
