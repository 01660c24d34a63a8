#pragma once

#include <string_view>

namespace headrace {

// What the importers' options may be. The command lists and completes them.
inline constexpr std::string_view kCifarLabelNames[] = {"fine", "coarse", "both"};
inline constexpr std::string_view kDecimalNames[] = {"point", "comma"};
inline constexpr std::string_view kDownloadNames[] = {"mnist", "fashion-mnist", "cifar10",
                                                      "cifar100"};

}  // namespace headrace
