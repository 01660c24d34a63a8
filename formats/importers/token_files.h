#pragma once

// Files that are one array of tokens: with llm.c's header, with NumPy's, or with none.

#include <cstdint>
#include <filesystem>
#include <optional>
#include <string_view>
#include <vector>

#include "formats/source/window_source.h"
#include "headrace/dataset.h"

namespace headrace {

// The files that `path` stands for, in order: itself, a pattern's matches, or the .bin and .npy
// files in a folder.
std::vector<std::filesystem::path> token_files_at(const std::filesystem::path& path);

// False for anything that cannot be read.
bool has_llm_c_header(const std::filesystem::path& file);

// How the caller's user names the type of tokens: "dtype=" or "--type tokens=".
struct TokenType {
  std::optional<DType> given;
  std::string_view option;
};

// Maps the files, and cuts each into pieces of 2048 tokens and a shorter rest. Each list of files
// is one input. Throws ArgumentError if the type is needed and not given, or cannot be right.
TokenStream open_token_files(const Dataset::Sources& inputs, const TokenType& type);

}  // namespace headrace
