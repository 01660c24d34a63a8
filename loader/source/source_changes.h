#pragma once

// What a loader does about a source whose files may be edited.

#include <cstdint>

#include "formats/source/source.h"
#include "loader/order/order.h"

namespace headrace {

// What a saved state knows its dataset by. It is the content hash, unless the source has values
// that this leaves out.
[[nodiscard]] std::uint64_t hash_for_states(const Source& source);

// ChangingSource::count_changes() for the samples of some batches, from `cursor` on. 0 for a source
// that cannot change.
[[nodiscard]] std::uint64_t count_changes(const Source& source, const Order& order, Cursor cursor,
                                          int batches);

}  // namespace headrace
