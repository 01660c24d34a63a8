#pragma once

// The optional section of a file that holds a checksum for each piece of each dense column.
// GroupLayout says what the pieces are, and which slot of the section each has.

#include <cstdint>

#include "base/atomic_bits.h"
#include "formats/file/layout.h"

namespace headrace {

// The slots of one group, as the section holds them. `bytes` are the whole group's.
[[nodiscard]] Bytes piece_checksums_of(const GroupLayout& layout, const GroupPlace& place,
                                       ByteSpan bytes);

// Checks pieces against a file's section, and remembers which have passed. Threads may share one.
class PieceChecksums {
 public:
  // `section` must outlive it. It is not read until a piece is checked.
  explicit PieceChecksums(ByteSpan section);

  [[nodiscard]] bool has_passed(std::uint64_t slot) const {
    return slot < slots_ && passed_.test(slot);
  }

  // Returns whether `piece` has the checksum in this slot.
  [[nodiscard]] bool check(std::uint64_t slot, ByteSpan piece) const;

 private:
  ByteSpan section_;
  std::uint64_t slots_;
  mutable AtomicBits passed_;
};

}  // namespace headrace
