#include "loader/order/state.h"

#include <fmt/format.h>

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

}  // namespace

Bytes encode_state(const OrderIdentity& identity, const Cursor& cursor) {
  State state{.identity = identity, .cursor = cursor};
  state.check = own_checksum(state);
  return {bytes_of(state).begin(), bytes_of(state).end()};
}

Cursor decode_state(const OrderIdentity& identity, const Bytes& bytes) {
  if (bytes.size() < 8 || load<std::array<char, 4>>(bytes.data()) != kStateMagic)
    throw FormatError("these bytes are not a loader's state");
  if (const auto version = load<std::uint32_t>(&bytes[4]); version != kStateVersion) {
    throw FormatError(fmt::format(
        "the loader's state has version {}, and this Headrace reads {}. Upgrade Headrace.", version,
        kStateVersion));
  }
  const State state = bytes.size() == sizeof(State) ? load<State>(bytes.data()) : State{};
  if (state.check != own_checksum(state) ||
      (static_cast<std::uint64_t>(state.cursor.epoch | state.cursor.position) >> 62) != 0) {
    throw FormatError("the loader's state is damaged; use an earlier checkpoint");
  }
  if (state.identity.dataset != identity.dataset) {
    throw ArgumentError(fmt::format(
        "the state is from another dataset: its content hash is {:016x}, and this one's is {:016x}",
        state.identity.dataset, identity.dataset));
  }
  if (state.identity.seed != identity.seed) {
    throw ArgumentError(fmt::format("the state has seed {}, and this loader {}; use the same",
                                    state.identity.seed, identity.seed));
  }
  if (state.identity.order != identity.order) {
    throw ArgumentError(
        "the state is for another order; use the same shuffle, streams, indices, weights, "
        "proportions, repeats and buckets");
  }
  return state.cursor;
}

}  // namespace headrace
