#pragma once

#include <unistd.h>

#include <cstdlib>
#include <filesystem>
#include <string>

#include "base/file.h"

namespace headrace {

// A folder for the parsers that take paths. It lasts as long as the process.
inline const std::filesystem::path& input_folder() {
  static const struct Folder {
    std::filesystem::path path;
    Folder() {
      std::string name = std::filesystem::temp_directory_path() / "headrace-fuzz-XXXXXX";
      path = mkdtemp(name.data());
    }
    ~Folder() { std::filesystem::remove_all(path); }
  } folder;
  return folder.path;
}

inline std::filesystem::path save_input(const char* name, ByteSpan bytes) {
  File::create(input_folder() / name).write(0, bytes);
  return input_folder() / name;
}

}  // namespace headrace
