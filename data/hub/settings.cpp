#include "data/hub/settings.h"

#include <algorithm>
#include <cctype>

#include "core/environment.h"
#include "core/error.h"
#include "core/file.h"
#include "data/hub/http.h"
#include "data/words.h"

namespace plait {
namespace {

namespace fs = std::filesystem;

// A variable's older name counts only while its present one is not set.
const char* name_in_use(const char* present, const char* older) {
  return environment(present) ? present : older;
}

fs::path hub_home() {
  return environment_folder("HF_HOME").value_or(user_cache_folder() / "huggingface");
}

}  // namespace

fs::path hub_cache_folder() {
  return environment_folder(name_in_use("HF_HUB_CACHE", "HUGGINGFACE_HUB_CACHE"))
      .value_or(hub_home() / "hub");
}

std::string hub_endpoint() {
  std::string endpoint = environment("HF_ENDPOINT").value_or("https://huggingface.co");
  while (endpoint.ends_with('/')) endpoint.pop_back();
  if (!origin_of(endpoint).starts_with("http")) {
    refuse("HF_ENDPOINT is not an address such as https://huggingface.co. Correct or unset it.");
  }
  return endpoint;
}

std::optional<std::string> hub_offline_variable() {
  const char* name = name_in_use("HF_HUB_OFFLINE", "TRANSFORMERS_OFFLINE");
  if (parse_bool(environment(name).value_or("")).value_or(false)) return name;
  return std::nullopt;
}

std::string hub_token() {
  const fs::path saved = environment_folder("HF_TOKEN_PATH").value_or(hub_home() / "token");
  const char* name = name_in_use("HF_TOKEN", "HUGGING_FACE_HUB_TOKEN");
  const std::optional<std::string> given = environment(name);
  std::string token(trim(given ? *given : is_there(saved) ? read_text(saved, 4096) : ""));
  if (!std::ranges::all_of(token, [](unsigned char c) { return std::isgraph(c) != 0; })) {
    refuse("{} has spaces or control characters, which no access token has. Copy it again.",
           given ? name : saved.string());
  }
  return token;
}

}  // namespace plait
