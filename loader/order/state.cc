#include "loader/order/state.h"

#include <fmt/format.h>

#include <array>
#include <cstddef>

#include "formats/file/layout.h"
#include "headrace/error.h"

namespace headrace {
namespace {

constexpr std::array<char, 4> kStateMagic = {'H', 'R', 'L', 'S'};
constexpr std::uint32_t kStateVersion = 1;

struct State {
  std::array<char, 4> magic = kStateMagic;
  std::uint32_t version = kStateVersion;
  OrderIdentity identity;
  Cursor cursor;
  std::uint64_t check = 0;
};

// Epochs and positions stay below this, so that no sum of them overflows.
constexpr std::int64_t kCursorLimit = std::int64_t{1} << 62;

bool is_in_range(std::int64_t value) { return value >= 0 && value < kCursorLimit; }

[[noreturn]] void throw_damaged_state() {
  throw FormatError("the loader's state is damaged; use an earlier checkpoint");
}

State parse_state(const Bytes& bytes) {
  constexpr std::size_t kVersionOffset = sizeof kStateMagic;
  const bool has_version = bytes.size() >= kVersionOffset + sizeof kStateVersion;
  if (!has_version || load<std::array<char, 4>>(bytes.data()) != kStateMagic)
    throw FormatError("these bytes are not a loader's state");
  const auto version = load<std::uint32_t>(&bytes[kVersionOffset]);
  if (version != kStateVersion) {
    throw FormatError(fmt::format(
        "the loader's state has version {}, and this Headrace reads {}. Upgrade Headrace.", version,
        kStateVersion));
  }
  if (bytes.size() != sizeof(State)) throw_damaged_state();
  const auto state = load<State>(bytes.data());
  if (state.check != own_checksum(state)) throw_damaged_state();
  if (!is_in_range(state.cursor.epoch) || !is_in_range(state.cursor.position))
    throw_damaged_state();
  return state;
}

void check_identity(const OrderIdentity& saved, const OrderIdentity& present) {
  if (saved.dataset != present.dataset) {
    throw ArgumentError(fmt::format(
        "the state is from another dataset: its content hash is {:016x}, and this one's is {:016x}",
        saved.dataset, present.dataset));
  }
  if (saved.seed != present.seed) {
    throw ArgumentError(fmt::format("the state has seed {}, and this loader {}; use the same",
                                    saved.seed, present.seed));
  }
  if (saved.order != present.order) {
    throw ArgumentError(
        "the state is for another order; use the same shuffle, streams, indices, weights, "
        "proportions, repeats and buckets, and with buckets the same batch_size times world_size "
        "and drop_last");
  }
}

}  // namespace

Bytes encode_state(const OrderIdentity& identity, const Cursor& cursor) {
  State state{.identity = identity, .cursor = cursor};
  state.check = own_checksum(state);
  const ByteSpan bytes = bytes_of(state);
  return {bytes.begin(), bytes.end()};
}

Cursor decode_state(const OrderIdentity& identity, const Bytes& bytes) {
  const State state = parse_state(bytes);
  check_identity(state.identity, identity);
  return state.cursor;
}

}  // namespace headrace
