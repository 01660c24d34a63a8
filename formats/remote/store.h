#pragma once

#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "formats/remote/http.h"

namespace headrace::remote {

inline constexpr std::size_t kMaxListingPageBytes = 64 << 20;

// A service that has its own URL scheme, and can list its objects. It reads its settings from the
// environment when it is made. Threads may share one.
class Store {
 public:
  virtual ~Store() = default;

  // The request carries the credentials, and explains the service's refusals. It may outlive the
  // store. Throws ArgumentError if `url` is malformed.
  [[nodiscard]] virtual Request request(std::string_view url) const = 0;

  // The URL of each object that starts with `prefix`. Unless `deep`, none with a further slash.
  [[nodiscard]] virtual std::vector<std::string> list(std::string_view prefix, bool deep) const = 0;

  // Whether `url` names a whole bucket or repository.
  [[nodiscard]] virtual bool is_root(std::string_view url) const = 0;
};

std::unique_ptr<Store> make_s3_store();            // s3://BUCKET/KEY
std::unique_ptr<Store> make_google_store();        // gs://BUCKET/KEY
std::unique_ptr<Store> make_hugging_face_store();  // hf://datasets/OWNER/NAME[@REVISION]/PATH

}  // namespace headrace::remote
