#pragma once

#include <cerrno>
#include <chrono>
#include <filesystem>
#include <fstream>
#include <string_view>

#include "trainer/checkpoint/files.h"

namespace headrace::trainer {

// Seconds since 1970.
inline double wall_time() {
  return std::chrono::duration<double>(std::chrono::system_clock::now().time_since_epoch()).count();
}

// A file that grows by whole records, each visible to readers at once.
class Appender {
 public:
  void open(const std::filesystem::path& path) {
    path_ = path;
    make_folder(std::filesystem::absolute(path).parent_path());
    stream_.open(path, std::ios::binary | std::ios::app);
    if (!stream_) throw_file_error(path, "create", errno);
  }

  void append(std::string_view record) {
    if (!(stream_ << record << std::flush)) throw_file_error(path_, "write", errno);
  }

 private:
  std::filesystem::path path_;
  std::ofstream stream_;
};

}  // namespace headrace::trainer
