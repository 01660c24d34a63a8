#include "formats/codecs/sheet.h"

#include <algorithm>
#include <cmath>
#include <opencv2/imgcodecs.hpp>
#include <opencv2/imgproc.hpp>

#include "headrace/error.h"

namespace headrace {
namespace {

constexpr int kTile = 192;
constexpr int kGap = 6;
constexpr int kLine = 16;
constexpr std::size_t kMaxTiles = 16;

void draw_tile(const SheetCell::Tile& tile, cv::Mat room) {
  const Shape& shape = tile.image.shape();
  const cv::Mat image(static_cast<int>(shape[0]), static_cast<int>(shape[1]),
                      CV_8UC(static_cast<int>(shape[2])), tile.image.data());
  const double scale = static_cast<double>(kTile) / std::max(image.rows, image.cols);
  const cv::Size size(std::max(1, cvRound(image.cols * scale)),
                      std::max(1, cvRound(image.rows * scale)));
  cv::Mat scaled;
  cv::resize(image, scaled, size, 0, 0, scale < 1 ? cv::INTER_AREA : cv::INTER_NEAREST);
  room = room(cv::Rect({(kTile - size.width) / 2, (kTile - size.height) / 2}, size));
  cv::cvtColor(scaled, room, shape[2] == 1 ? cv::COLOR_GRAY2BGR : cv::COLOR_RGB2BGR);
  const auto place = [&](std::size_t i) {
    return cvRound(std::fmin(std::fmax(tile.boxes[i] * scale, -1), kTile));
  };
  for (std::size_t at = 0; at + 4 <= tile.boxes.size(); at += 4) {
    if (tile.boxes[at + 2] <= tile.boxes[at]) continue;  // Padding.
    cv::rectangle(room, cv::Point(place(at), place(at + 1)),
                  cv::Point(place(at + 2), place(at + 3)), {0, 255, 0});
  }
}

}  // namespace

Bytes draw_sheet(std::int64_t cells, const std::function<SheetCell(std::int64_t)>& cell) {
  SheetCell current = cell(0);
  const int tiles = static_cast<int>(std::min(current.tiles.size(), kMaxTiles));
  const cv::Size size(tiles * (kTile + kGap) + kGap, kTile + 2 * (kLine + kGap));
  const auto count = static_cast<int>(cells);
  const int columns = std::min(
      count, static_cast<int>(std::ceil(std::sqrt(1.0 * count * size.height / size.width))));
  cv::Mat sheet((count + columns - 1) / columns * size.height + kGap, columns * size.width + kGap,
                CV_8UC3, cv::Scalar::all(255));
  for (int i = 0; i < count; ++i) {
    if (i > 0) current = cell(i);
    cv::Mat room = sheet(cv::Rect(i % columns * size.width + kGap, i / columns * size.height + kGap,
                                  size.width - 2 * kGap, size.height));
    for (int tile = 0; tile < std::min<std::int64_t>(tiles, std::ssize(current.tiles)); ++tile)
      draw_tile(current.tiles[tile], room(cv::Rect(tile * (kTile + kGap), 0, kTile, kTile)));
    for (int line = 0; line < std::min<std::int64_t>(2, std::ssize(current.lines)); ++line) {
      cv::putText(room, current.lines[line].substr(0, 400), {0, kTile + kLine * (line + 1)},
                  cv::FONT_HERSHEY_SIMPLEX, 0.4, cv::Scalar::all(0), 1, cv::LINE_AA);
    }
  }
  Bytes png;
  if (!cv::imencode(".png", sheet, png)) throw Error("the sheet cannot be encoded as PNG");
  return png;
}

}  // namespace headrace
