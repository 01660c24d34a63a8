#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "formats/remote/store.h"

namespace headrace::remote {

// A store that speaks S3's XML API, as Google Cloud Storage does too.
class BucketStore : public Store {
 public:
  [[nodiscard]] Request request(std::string_view url) const final;
  [[nodiscard]] std::vector<std::string> list(std::string_view prefix, bool deep) const final;
  [[nodiscard]] bool is_root(std::string_view url) const final;

 private:
  // `path_or_query` is encoded, and follows the bucket's address. `name` is for messages.
  [[nodiscard]] virtual Request bucket_request(const std::string& bucket,
                                               const std::string& path_or_query,
                                               const std::string& name) const = 0;
  [[nodiscard]] virtual bool uses_tls() const = 0;

  [[nodiscard]] std::vector<std::string> list_once(std::string_view prefix, bool deep) const;
};

}  // namespace headrace::remote
