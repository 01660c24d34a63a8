#include "formats/codecs/sheet.h"

#include <algorithm>
#include <cmath>
#include <span>
#include <string_view>

#include "formats/codecs/font.h"
#include "formats/codecs/image.h"
#include "formats/codecs/resize.h"

namespace headrace {
namespace {

// In pixels.
constexpr int kTileSide = 192;
constexpr int kGap = 6;
constexpr int kLineHeight = 16;

constexpr std::size_t kMaxTiles = 16;
constexpr std::size_t kMaxLines = 2;

void paint(const MutablePixels& area, int y, int x, int red, int green, int blue) {
  if (y < 0 || y >= area.height || x < 0 || x >= area.width) return;
  area.row(0, y)[x] = red;
  area.row(1, y)[x] = green;
  area.row(2, y)[x] = blue;
}

// `box` is x1, y1, x2 and y2 before scaling.
void draw_box(std::span<const double> box, double scale, const MutablePixels& area) {
  const auto place = [&](double coordinate) {
    return static_cast<int>(std::lround(std::fmin(std::fmax(coordinate * scale, -1), kTileSide)));
  };
  const int left = place(box[0]);
  const int top = place(box[1]);
  const int right = place(box[2]);
  const int bottom = place(box[3]);
  for (int x = left; x <= right; ++x) {
    for (const int y : {top, bottom}) paint(area, y, x, 0, 255, 0);
  }
  for (int y = top; y <= bottom; ++y) {
    for (const int x : {left, right}) paint(area, y, x, 0, 255, 0);
  }
}

// Fits the image into the middle of a square `area`.
void draw_tile(const SheetCell::Tile& tile, const MutablePixels& area) {
  const Shape& shape = tile.image.shape();
  Scratch planes;
  const MutablePixels image = planes.pixels(static_cast<int>(shape[2]), static_cast<int>(shape[0]),
                                            static_cast<int>(shape[1]));
  deinterleave(tile.image.as<const std::uint8_t>().data(), image);

  const double scale = static_cast<double>(kTileSide) / std::max(image.height, image.width);
  const int height = std::max(1, static_cast<int>(std::lround(image.height * scale)));
  const int width = std::max(1, static_cast<int>(std::lround(image.width * scale)));
  const Filter filter = scale < 1 ? Filter::kBilinear : Filter::kNearest;
  Resizer resizer;
  const Rect needed =
      resizer.prepare({image.height, image.width, height, width, filter, {0, 0, height, width}});
  const Pixels scaled = resizer.run(image.crop(needed));

  const MutablePixels middle =
      area.crop({(kTileSide - height) / 2, (kTileSide - width) / 2, height, width});
  for (int c = 0; c < 3; ++c) {
    const int band = scaled.channels < 3 ? 0 : c;
    for (int y = 0; y < height; ++y) std::copy_n(scaled.row(band, y), width, middle.row(c, y));
  }
  for (std::size_t at = 0; at + 4 <= tile.boxes.size(); at += 4) {
    const bool is_padding = tile.boxes[at + 2] <= tile.boxes[at];
    if (!is_padding) draw_box(std::span(tile.boxes).subspan(at, 4), scale, middle);
  }
}

// Draws as much of the text as fits.
void draw_text(std::string_view text, const MutablePixels& area) {
  int left = 0;
  for (const char character : text.substr(0, area.width / kGlyphWidth)) {
    for (int y = 0; y < kGlyphHeight; ++y) {
      for (int x = 0; x < kGlyphWidth; ++x) {
        if (glyph_has_dot(character, y, x)) paint(area, y, left + x, 0, 0, 0);
      }
    }
    left += kGlyphWidth;
  }
}

void draw_cell(const SheetCell& cell, int tiles, const MutablePixels& area) {
  for (int i = 0; i < std::min<std::int64_t>(tiles, std::ssize(cell.tiles)); ++i)
    draw_tile(cell.tiles[i], area.crop({0, i * (kTileSide + kGap), kTileSide, kTileSide}));
  for (std::size_t i = 0; i < std::min(cell.lines.size(), kMaxLines); ++i) {
    const int top = kTileSide + kGap + static_cast<int>(i) * kLineHeight;
    draw_text(cell.lines[i], area.crop({top, 0, kGlyphHeight, area.width}));
  }
}

}  // namespace

Bytes draw_sheet(std::int64_t cells, const std::function<SheetCell(std::int64_t)>& cell) {
  SheetCell current = cell(0);
  const auto count = static_cast<int>(cells);
  const auto tiles = static_cast<int>(std::clamp<std::size_t>(current.tiles.size(), 1, kMaxTiles));
  const int cell_width = tiles * (kTileSide + kGap) + kGap;
  const int cell_height = kTileSide + static_cast<int>(kMaxLines) * (kLineHeight + kGap);
  const double columns_of_a_square = std::sqrt(1.0 * count * cell_height / cell_width);
  const int columns = std::min(count, static_cast<int>(std::ceil(columns_of_a_square)));
  const int rows = (count + columns - 1) / columns;

  Scratch memory;
  const MutablePixels sheet =
      memory.pixels(3, rows * cell_height + kGap, columns * cell_width + kGap);
  std::fill_n(sheet.data, 3 * sheet.plane_stride, 255);
  for (int i = 0; i < count; ++i) {
    if (i > 0) current = cell(i);
    const int top = i / columns * cell_height + kGap;
    const int left = i % columns * cell_width + kGap;
    draw_cell(current, tiles, sheet.crop({top, left, cell_height, cell_width - 2 * kGap}));
  }
  return encode_png(sheet);
}

}  // namespace headrace
