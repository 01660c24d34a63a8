#pragma once

// The three ways in which COCO describes a mask, to the pixels that pycocotools gives them. COCO
// counts pixels column by column, so all but the last function here give column-major runs.

#include <cstdint>
#include <optional>
#include <span>
#include <string_view>
#include <vector>

#include "formats/codecs/instance_masks.h"

namespace headrace {

// Polygons are drawn on a grid that is five times as fine as the pixels.
inline constexpr int kPolygonGridScale = 5;

// A coordinate in pixels, on that grid. Nothing if it is too far from any image to be meant.
[[nodiscard]] std::optional<std::int32_t> to_polygon_grid(double coordinate);

// `points` is x and y of each vertex, on the grid. The polygon may cross itself or leave the image.
[[nodiscard]] std::vector<PixelRun> runs_of_polygon(std::span<const std::int32_t> points,
                                                    int height, int width);

// `counts` are lengths of background and object in turn. Nothing unless they add up to the size.
[[nodiscard]] std::optional<std::vector<PixelRun>> runs_of_counts(
    std::span<const std::int32_t> counts, int height, int width);

// The counts that a compressed RLE's text stands for. Nothing if it is no such text.
[[nodiscard]] std::optional<std::vector<std::int32_t>> counts_of_text(std::string_view text);

// The pixels that any of `runs` covers, as runs that are in order and apart.
[[nodiscard]] std::vector<PixelRun> united(std::vector<PixelRun> runs);

// The row-major runs of the same pixels. The work grows with their outline, not with their area.
[[nodiscard]] std::vector<PixelRun> to_row_major(std::span<const PixelRun> runs, int height,
                                                 int width);

}  // namespace headrace
