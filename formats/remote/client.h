#pragma once

#include <filesystem>
#include <map>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "formats/remote/http.h"

namespace headrace::remote {

class Store;

// Whether it starts with s3://, gs://, hf://, https:// or http://.
bool is_url(const std::filesystem::path& path);

// A path or a URL as a message or a record may show it.
std::string shown(const std::filesystem::path& path);

// For a URL that has led to no source. Throws FileError if it is one of plain HTTP that looks like
// a folder or has a wildcard.
void refuse_listing_over_http(const std::filesystem::path& url);

// Turns URLs into requests. It reads a store's settings at its first URL, and its requests
// share their credentials and connections. Use it from one thread at a time.
class Client {
 public:
  [[nodiscard]] Request request(const std::filesystem::path& url);

  // As expand_pattern(), for URLs too. HTTP has no listings, so there only braces count.
  [[nodiscard]] std::vector<std::filesystem::path> expand(const std::filesystem::path& pattern);

  // Whether a store's URL names no object, but is the start of some, up to a slash.
  [[nodiscard]] bool is_folder(const std::filesystem::path& url);

  // The objects right in such a folder or, if `deep`, all below it.
  [[nodiscard]] std::vector<std::filesystem::path> list(const std::filesystem::path& folder,
                                                        bool deep = false);

 private:
  const Store& store_of(const std::filesystem::path& url);

  std::map<std::string_view, std::shared_ptr<const Store>> stores_;  // By scheme.
  std::shared_ptr<ConnectionPool> connections_ = std::make_shared<ConnectionPool>();
};

}  // namespace headrace::remote
