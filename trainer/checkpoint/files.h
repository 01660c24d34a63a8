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

}  // namespace headrace::trainer
