#pragma once

#include <filesystem>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "formats/importers/byte_stream.h"
#include "headrace/error.h"
#include "headrace/schema.h"

namespace headrace {

// A fault of one sample, after which the source can go on with the next.
class BadSample : public FormatError {
 public:
  using FormatError::FormatError;
};

// The files of a folder or an archive. A folder's name is empty or ends in a slash.
class Tree {
 public:
  explicit Tree(std::filesystem::path path) : path_(std::move(path)) {}
  virtual ~Tree() = default;

  [[nodiscard]] const std::filesystem::path& path() const { return path_; }
  [[nodiscard]] std::string shown(const std::string& name) const {
    return name.empty() ? path_ : path_ / name;
  }

  // The names in a folder, sorted, without litter.
  struct Listing {
    std::vector<std::string> files;
    std::vector<std::string> folders;
  };
  [[nodiscard]] virtual Listing list(const std::string& folder) const = 0;
  [[nodiscard]] virtual bool has(const std::string& file) const = 0;

  // Announces one later call of value() or read(). An archive that can only be read in order then
  // sets the file aside as it goes by.
  virtual void want(const std::string& /*file*/) {}

  // For the writer. Both throw BadSample if there is no such file, or leave that to the writer.
  virtual Value value(const std::string& file) = 0;
  virtual Bytes read(const std::string& file) = 0;

  // For a file of any size. Many may be open at once.
  [[nodiscard]] virtual std::unique_ptr<ByteStream> open(const std::string& file) const = 0;

 private:
  std::filesystem::path path_;
};

std::shared_ptr<Tree> folder_tree(const std::filesystem::path& folder);

// Null if the file is no archive. What is set aside goes to a nameless file in `spool_folder`.
std::shared_ptr<Tree> archive_tree(const std::filesystem::path& file,
                                   const std::filesystem::path& spool_folder);

// Whether any part of the path is what file managers, notebooks and file systems leave behind.
bool is_litter(std::string_view path);

}  // namespace headrace
