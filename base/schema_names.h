#pragma once

#include <string_view>

namespace headrace {

// In the order of their enums. Files hold these words.
inline constexpr std::string_view kTypeNames[] = {"integer", "float", "array",
                                                  "bytes",   "text",  "image"};
inline constexpr std::string_view kRoleNames[] = {
    "none", "label", "mask", "boxes", "keypoints", "instance_masks", "per_object"};
inline constexpr std::string_view kBoxFormatNames[] = {"XYXY",  "XYWH",    "CXCYWH",
                                                       "XYWHR", "CXCYWHR", "XYXYXYXY"};
inline constexpr std::string_view kBoxClampingNames[] = {"soft", "hard", "none"};
inline constexpr std::string_view kCompressionNames[] = {"none", "lz4"};

}  // namespace headrace
