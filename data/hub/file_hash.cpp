#include "data/hub/file_hash.h"

#include <memory>
#include <span>

#include <fmt/ranges.h>
#include <openssl/evp.h>

#include "core/error.h"

namespace plait {
namespace {

constexpr std::size_t sha1_digits = 40;
constexpr std::size_t sha256_digits = 64;

}  // namespace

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
