#include "trainer/checkpoint/files.h"

#include <unistd.h>

#include <iostream>
#include <random>

namespace headrace::trainer {

void say(std::string_view line) {
  const std::string erase_bar = isatty(STDERR_FILENO) != 0 ? "\r\033[K" : "";
  std::cerr << erase_bar + std::string(line) +
                   '\n';  // One write, since ranks may share the stream.
}

std::string read_text(const std::filesystem::path& path) {
  const Bytes bytes = read_file(path, std::uint64_t{1} << 32);
  return {bytes.begin(), bytes.end()};
}

void write_text(const std::filesystem::path& path, std::string_view text) {
  File file = File::create(path.string() + ".partial");
  file.write(0, bytes_of_text(text));
  file.publish(path, /*overwrite=*/true);
}

void make_folder(const std::filesystem::path& path) {
  std::error_code error;
  std::filesystem::create_directories(path, error);
  if (error) throw_file_error(path, "create", error.value());
}

std::int64_t random_number() {
  std::random_device source;
  return std::uniform_int_distribution<std::int64_t>()(source);
}

}  // namespace headrace::trainer
