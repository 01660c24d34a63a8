#pragma once

#include <fnmatch.h>

#include <algorithm>
#include <string>
#include <vector>

namespace headrace::trainer {

// Whether `name` fits one of the shell patterns.
inline bool matches(const std::vector<std::string>& patterns, const std::string& name) {
  return std::ranges::any_of(patterns, [&](const std::string& pattern) {
    return fnmatch(pattern.c_str(), name.c_str(), 0) == 0;
  });
}

}  // namespace headrace::trainer
