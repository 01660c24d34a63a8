#include "formats/file/piece_checksums.h"

#include <algorithm>
#include <cstddef>

#include "base/assert.h"

namespace headrace {
namespace {

constexpr std::size_t kSlotBytes = sizeof(std::uint64_t);

// The seed makes a piece fail that is sound but lies in another's place.
std::uint64_t checksum_in_slot(std::uint64_t slot, ByteSpan piece) { return checksum(piece, slot); }

}  // namespace

Bytes piece_checksums_of(const GroupLayout& layout, const GroupPlace& place, ByteSpan bytes) {
  const std::uint64_t first_slot = layout.first_slot(place, 0);
  const std::uint64_t end_slot = layout.first_slot(place, layout.columns());
  Bytes slots((end_slot - first_slot) * kSlotBytes);
  for (std::size_t column = 0; column < layout.columns(); ++column) {
    if (!layout.is_dense(column)) continue;
    const std::uint64_t stride = layout.stride(column);
    const std::uint64_t rows_per_piece = layout.rows_per_piece(column);
    const ByteSpan values = bytes.subspan(layout.column_offset(column, place.rows));
    std::uint64_t slot = layout.first_slot(place, column);
    for (std::uint64_t row = 0; row < place.rows; row += rows_per_piece) {
      const std::uint64_t rows = std::min(rows_per_piece, place.rows - row);
      const std::uint64_t sum = checksum_in_slot(slot, values.subspan(row * stride, rows * stride));
      std::ranges::copy(bytes_of(sum), &slots[(slot - first_slot) * kSlotBytes]);
      ++slot;
    }
    HEADRACE_ASSERT(slot <= layout.first_slot(place, column + 1));
  }
  return slots;
}

PieceChecksums::PieceChecksums(ByteSpan section)
    : section_(section), slots_(section.size() / kSlotBytes), passed_(slots_) {}

bool PieceChecksums::check(std::uint64_t slot, ByteSpan piece) const {
  if (slot >= slots_) return false;
  const std::uint8_t* expected = &section_[slot * kSlotBytes];
  __builtin_prefetch(expected);
  if (checksum_in_slot(slot, piece) != load<std::uint64_t>(expected)) return false;
  passed_.set(slot);
  return true;
}

}  // namespace headrace
