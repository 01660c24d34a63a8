#include "loader/order.h"

#include <algorithm>

namespace headrace {

EpochOrder::EpochOrder(std::int64_t samples, const LoaderOptions& options, std::int64_t epoch)
    : shuffle_(options.shuffle),
      permutation_(samples, Random(options.seed).fork(epoch).fork(0)),
      draws_(Random(options.seed).fork(epoch).fork(1)) {}

Order::Order(std::int64_t samples, const LoaderOptions& options)
    : samples_(samples),
      options_(options),
      length_(samples - (options.drop_last ? samples % options.batch_size : 0)) {}

Slice Order::slice(const Cursor& cursor) const {
  return {std::make_shared<EpochOrder>(samples_, options_, cursor.epoch), cursor.position,
          std::min(options_.batch_size, length_ - cursor.position)};
}

Cursor Order::after(const Cursor& cursor) const {
  const std::int64_t position = cursor.position + options_.batch_size;
  return position < length_ ? Cursor{cursor.epoch, position} : Cursor{cursor.epoch + 1, 0};
}

}  // namespace headrace
