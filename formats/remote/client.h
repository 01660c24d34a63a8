#pragma once

#include <filesystem>
#include <memory>
#include <string>
#include <vector>

#include "formats/remote/http.h"

namespace headrace::remote {

class S3;

// Whether it starts with s3://, https:// or http://.
bool is_url(const std::filesystem::path& path);

// A path or a URL as a message or a record may show it.
std::string shown(const std::filesystem::path& path);

// Turns URLs into requests. It reads the AWS settings at the first s3:// URL, and its requests
// share their credentials and connections. Use it from one thread at a time.
class Client {
 public:
  [[nodiscard]] Request request(const std::filesystem::path& url);

  // As expand_pattern(), for URLs too. HTTP has no listings, so there only braces count.
  [[nodiscard]] std::vector<std::filesystem::path> expand(const std::filesystem::path& pattern);

  // Whether an s3:// URL names no object, but is the start of some, up to a slash.
  [[nodiscard]] bool is_folder(const std::filesystem::path& url);

  // The objects right in such a folder.
  [[nodiscard]] std::vector<std::filesystem::path> list(const std::filesystem::path& folder);

 private:
  const S3& s3();

  std::shared_ptr<const S3> s3_;
  std::shared_ptr<ConnectionPool> connections_ = std::make_shared<ConnectionPool>();
};

}  // namespace headrace::remote
