#pragma once

#include <cstdint>

#include "headrace/array.h"
#include "loader/order/order.h"

namespace headrace {

// What gives a cursor its meaning.
struct OrderIdentity {
  std::uint64_t dataset = 0;
  std::uint64_t order = 0;
  std::uint64_t seed = 0;
};

// docs/loader.md gives the bytes.
Bytes encode_state(const OrderIdentity& identity, const Cursor& cursor);

// Throws FormatError if `bytes` are no state, and ArgumentError if they are another loader's.
Cursor decode_state(const OrderIdentity& identity, const Bytes& bytes);

}  // namespace headrace
