#pragma once

#include <functional>
#include <optional>
#include <string>
#include <string_view>

#include "core/reporter.h"
#include "data/hub/http.h"
#include "data/hub/hub_cache.h"

namespace plait {

// NAME or OWNER/NAME, perhaps with @REVISION.
struct HubName {
  std::string name;
  std::string revision;

  // Empty if `text` is no such name.
  static std::optional<HubName> parse(std::string_view text);
};

// A model or a data set on the hub, whose files are brought into the cache one by one, and once
// however many processes ask at the same time.
class Repository {
 public:
  struct Answer {
    std::string body;
    std::string commit;  // Empty if the hub does not say.
  };

  Repository(RepositoryKind kind, const HubName& name, const Reporter& reporter);

  const std::string& name() const { return name_; }
  const HubCache& cache() const { return cache_; }
  HubCache& cache() { return cache_; }

  // From now on the cache can stand in for the hub, so an outage is not waited out.
  void expect_no_need() { is_dispensable_ = true; }

  // Returns whether the repository has the file.
  bool fetch(std::string_view file);
  // The same for a file that is needed, so that no earlier "not found" is taken on trust.
  bool insist_on(std::string_view file);

  // A JSON file of the wanted revision, or an answer of the hub's API. Empty if there is none.
  std::optional<Answer> read_json_file(std::string_view file, const Progress& progress) const;
  std::optional<Answer> ask_api(std::string_view query, const Progress& progress) const;

 private:
  using BodySink = decltype(HubRequest::on_body);

  void download(std::string_view file, const std::string& task, const Progress& progress) const;
  std::optional<Answer> read_json(const HubRequest& request, std::string_view subject,
                                  const Progress& progress) const;
  HubRequest request_for(std::string_view revision, std::string_view file) const;
  HubResponse get(HubRequest asked, std::string_view file, const BodySink& sink,
                  const Progress& progress) const;
  void reject_if(const std::optional<std::string>& fault, std::string_view file) const;

  RepositoryKind kind_;
  std::string name_;
  const Reporter& reporter_;
  HubCache cache_;
  bool is_dispensable_ = false;
};

}  // namespace plait
