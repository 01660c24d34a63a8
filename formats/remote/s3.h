#pragma once

#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "formats/remote/credentials.h"
#include "formats/remote/http.h"
#include "formats/remote/profile.h"

namespace headrace::remote {

// The store that the AWS variables and files describe. Each `url` is s3://bucket/key.
class S3 {
 public:
  // The request is signed, and explains S3's refusals. It may outlive this object.
  [[nodiscard]] Request request(std::string_view url) const;

  // The URL of each object that starts with `prefix`. Unless `deep`, none with a further slash.
  [[nodiscard]] std::vector<std::string> list(std::string_view prefix, bool deep) const;

 private:
  [[nodiscard]] std::string bucket_url(std::string_view bucket) const;
  [[nodiscard]] Request request(std::string_view bucket, const std::string& path_or_query,
                                const std::string& name) const;
  [[nodiscard]] std::vector<std::string> list_once(std::string_view prefix, bool deep) const;

  Profile profile_;
  std::string region_ = profile_.region();
  std::string endpoint_ = profile_.endpoint("s3");
  std::shared_ptr<Credentials> credentials_ = std::make_shared<Credentials>();
  std::shared_ptr<ConnectionPool> connections_ = std::make_shared<ConnectionPool>();
};

}  // namespace headrace::remote
