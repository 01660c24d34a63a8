#pragma once

#include <filesystem>
#include <string>
#include <vector>

namespace headrace::trainer {

inline constexpr const char* kMetricsFile = "metrics.jsonl";

// One HTML page, with no script and no outside resource. Each of `runs` is a run's folder or its
// JSON Lines log. Throws FileError or FormatError.
[[nodiscard]] std::string html_report(const std::vector<std::filesystem::path>& runs);

}  // namespace headrace::trainer
