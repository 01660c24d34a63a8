#pragma once

#include <cstdint>
#include <filesystem>
#include <string>
#include <string_view>

#include "base/file.h"

namespace headrace::trainer {

// Prints a line on standard error. On a terminal it first erases any progress bar.
void say(std::string_view line);

[[nodiscard]] std::string read_text(const std::filesystem::path& path);

// Replaces the file atomically, and syncs it to the disk.
void write_text(const std::filesystem::path& path, std::string_view text);

// Makes the folder and its parents. Throws FileError.
void make_folder(const std::filesystem::path& path);

// Drawn from the system's entropy, whatever the run's seed. Never negative.
[[nodiscard]] std::int64_t random_number();

}  // namespace headrace::trainer
