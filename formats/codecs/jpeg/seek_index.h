#pragma once

#include <array>
#include <cstdint>

#include "formats/codecs/jpeg/block_checker.h"
#include "formats/codecs/jpeg/syntax.h"
#include "headrace/array.h"

// Where a JPEG's entropy-coded data can be entered. docs/seek-index.md has the format.

namespace headrace::jpeg {

struct SeekEntry {
  std::size_t bit = 0;  // From the start of Header::scan.
  std::array<int, 3> predictors{};
};

// A view of an index's bytes.
class SeekIndex {
 public:
  // False for no index, and for a later version, which is ignored.
  static bool is_known(ByteSpan bytes);

  // Writes the checksum. `jpeg_scan` is Header::scan.
  static void seal(Bytes& bytes, ByteSpan jpeg_scan);

  // Throws FormatError if the index is damaged or another image's.
  SeekIndex(ByteSpan bytes, const Header& header);

  // MCUs from one entry to the next. Each row starts with one.
  [[nodiscard]] int spacing() const { return spacing_; }

  // Entry `i` of an MCU row. The one after a row's last is the next row's first, or the end of
  // the file. Its position is not checked.
  [[nodiscard]] SeekEntry entry(int row, int i) const;

 private:
  ByteSpan entries_;
  int spacing_ = 0;
  std::size_t per_row_ = 0;
  std::size_t scan_bits_ = 0;
};

// The densest spacing that keeps a dataset within 3% of its JPEGs, or 0 if there is none.
int affordable_spacing(const Header& header, std::size_t jpeg_bytes);

class SeekIndexBuilder {
 public:
  // Decodes all of the scan. The result is empty unless the scan is flawless, and so tame that
  // every form of libjpeg-turbo's IDCT gives the same pixels.
  Bytes build(const Header& header, int spacing);

  // After a build() that gave an index: whether the marker that ends the image follows the scan.
  [[nodiscard]] bool scan_ends_image(const Header& header) const;

 private:
  HuffmanTables tables_;
  std::array<StrideTable, 3> strides_;  // For each AC table.
  std::array<BlockChecker, 3> checkers_;
  Unstuffed stream_;
  Scratch memory_;
};

}  // namespace headrace::jpeg
