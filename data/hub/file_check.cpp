#include "data/hub/file_check.h"

#include <algorithm>
#include <memory>
#include <span>

#include <fmt/ranges.h>
#include <openssl/evp.h>

#include "core/error.h"
#include "core/file.h"
#include "data/json.h"
#include "data/weights/safetensors.h"
#include "data/weights/torch_file.h"
#include "data/words.h"

namespace plait {
namespace {

constexpr Index opening_bytes = 256;
constexpr std::size_t sha1_digits = 40;
constexpr std::size_t sha256_digits = 64;

// A chat template may start with a bracket too, as in "<s>" or "<|user|>".
bool is_web_page(std::string_view text) {
  text.remove_prefix(encoding_of(text).byte_order_mark.size());
  const std::string opening = lower_case(trim(text.substr(0, opening_bytes)));
  constexpr std::string_view tags[] = {"<!doctype", "<html",   "<head", "<body",
                                       "<meta",     "<script", "<!--",  "<?xml"};
  return std::ranges::any_of(tags, [&](std::string_view tag) { return opening.starts_with(tag); });
}

// What some mirrors send with the status 200, for any file: {"error": "..."}.
bool is_error_message(std::string_view text) {
  const std::string_view opening = trim(text.substr(0, opening_bytes));
  // A vocabulary may start with the same word, but gives it a number.
  return opening.starts_with(R"({"error":")") || opening.starts_with(R"({"error": ")");
}

std::optional<std::string> fault_of_opening(std::string_view text) {
  if (is_web_page(text)) return "it is a web page, such as a proxy's sign-in page";
  if (is_error_message(text)) return "it is a server's error message";
  return std::nullopt;
}

bool is_json(std::string_view text) {
  try {
    // The first builds no tree, and is several times faster. The second knows Python's NaN.
    return Json::accept(text) || !parse_json(text, "").is_discarded();
  } catch (const InputError&) {
    return false;
  }
}

}  // namespace

std::optional<std::string> fault_of_json(std::string_view text) {
  if (std::optional<std::string> fault = fault_of_opening(text)) return fault;
  if (!is_json(text)) return "it is cut short, or is not JSON";
  return std::nullopt;
}

std::optional<std::string> fault_of_file(std::string_view name, const std::filesystem::path& path) {
  try {
    if (name.ends_with(".json")) return fault_of_json(read_text(path, max_json_bytes));
    const InputFile file(path);
    if (auto fault = fault_of_opening(file.read(0, std::min(file.size(), opening_bytes)))) {
      return fault;
    }
    if (name.ends_with(".safetensors")) open_safetensors(path);
    if (name.ends_with(".bin")) open_torch_file(path);
    return std::nullopt;
  } catch (const InputError& error) {
    // The readers say "PATH: is cut short. Fetch it again.", and the path may be a draft's.
    std::string_view message = error.what();
    if (message.starts_with(path.string() + ": ")) message.remove_prefix(path.string().size() + 2);
    if (message.ends_with('.')) message.remove_suffix(1);
    return fmt::format("it {}", message);
  }
}

bool shows_a_cut(std::string_view name) {
  return name.ends_with(".json") || name.ends_with(".safetensors") || name.ends_with(".bin");
}

std::string hash_in_etag(std::string_view etag) {
  if (etag.starts_with("W/")) etag.remove_prefix(2);
  if (etag.size() > 2 && etag.starts_with('"')) etag = etag.substr(1, etag.size() - 2);
  const bool is_hash = (etag.size() == sha1_digits || etag.size() == sha256_digits) &&
                       etag.find_first_not_of("0123456789abcdef") == std::string_view::npos;
  return std::string(is_hash ? etag : "");
}

std::optional<std::string> fault_of_hash(std::string_view hash, Index size,
                                         const std::function<std::string(Range bytes)>& read) {
  if (hash.empty()) return std::nullopt;
  constexpr Index block_bytes = Index{4} << 20;
  const bool is_gits = hash.size() == sha1_digits;
  const std::unique_ptr<EVP_MD_CTX, decltype(&EVP_MD_CTX_free)> digest(EVP_MD_CTX_new(),
                                                                       EVP_MD_CTX_free);
  if (!digest ||
      EVP_DigestInit_ex(digest.get(), is_gits ? EVP_sha1() : EVP_sha256(), nullptr) != 1) {
    fail("OpenSSL cannot compute a download's hash.");
  }
  const auto add = [&](const std::string& bytes) {
    EVP_DigestUpdate(digest.get(), bytes.data(), bytes.size());
  };
  if (is_gits) add(fmt::format("blob {}", size) + '\0');
  for (Index done = 0; done < size; done += block_bytes)
    add(read({done, std::min(done + block_bytes, size)}));
  unsigned char bytes[EVP_MAX_MD_SIZE];
  EVP_DigestFinal_ex(digest.get(), bytes, nullptr);
  const std::string found = fmt::format("{:02x}", fmt::join(std::span(bytes, hash.size() / 2), ""));
  if (found == hash) return std::nullopt;
  return fmt::format("its hash is {:.12}, where the hub gives {:.12}", found, hash);
}

}  // namespace plait
