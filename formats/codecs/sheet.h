#pragma once

#include <cstdint>
#include <functional>
#include <string>
#include <vector>

#include "headrace/array.h"

namespace headrace {

// Images side by side, with up to two lines of text below them.
struct SheetCell {
  struct Tile {
    Array image;                // uint8 H×W×C.
    std::vector<double> boxes;  // x1, y1, x2, y2 of each.
  };
  std::vector<Tile> tiles;
  std::vector<std::string> lines;  // The font has only ASCII.
};

// A contact sheet as a PNG. It asks for each cell in turn, and the first sets the number of tiles.
Bytes draw_sheet(std::int64_t cells, const std::function<SheetCell(std::int64_t)>& cell);

}  // namespace headrace
