#pragma once

// A dry run reads only the start of a large table or archive.

#include <cstdint>
#include <memory>

#include "formats/importers/tree.h"

namespace headrace {

struct ReadLimit {
  static constexpr std::uint64_t kTableBytes = 4 << 20;

  // An archive's listing ends once it has this many members, and has unpacked this much.
  static constexpr std::size_t kArchiveMembers = 1000;
  static constexpr std::uint64_t kUnpackedBytes = 64 << 20;
  static constexpr std::size_t kMaxArchiveMembers = 100'000;  // Or at this many in any case.

  bool was_reached = false;
};

// The same tree, whose read() gives only the first lines of a large table. It is `tree` itself if
// `limit` is null.
std::shared_ptr<Tree> with_short_tables(std::shared_ptr<Tree> tree, ReadLimit* limit);

}  // namespace headrace
