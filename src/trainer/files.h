#pragma once

#include <filesystem>
#include <string>
#include <string_view>

#include "base/file.h"

namespace headrace::trainer {

// A line on standard error, clear of any progress bar.
void say(std::string_view line);

[[nodiscard]] std::string read_text(const std::filesystem::path& path);

// Atomic and synced.
void write_text(const std::filesystem::path& path, std::string_view text);

// Makes the folder and its parents. Throws FileError.
void make_folder(const std::filesystem::path& path);

// From the system, and never negative.
[[nodiscard]] std::int64_t random_number();

inline ByteSpan bytes_of(std::string_view text) {
  return {reinterpret_cast<const std::uint8_t*>(text.data()), text.size()};
}

// A temporary folder that is removed with all that it holds.
class ScratchFolder {
 public:
  ScratchFolder();
  ScratchFolder(const ScratchFolder&) = delete;
  ScratchFolder& operator=(const ScratchFolder&) = delete;
  ~ScratchFolder();

  [[nodiscard]] const std::filesystem::path& path() const { return path_; }

 private:
  std::filesystem::path path_;
};

}  // namespace headrace::trainer
