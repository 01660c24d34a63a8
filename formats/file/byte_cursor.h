#pragma once

#include "formats/file/layout.h"
#include "headrace/error.h"

namespace headrace {

// Takes little-endian records from the front of some bytes. Throws FormatError at their end.
class ByteCursor {
 public:
  explicit ByteCursor(ByteSpan bytes) : rest_(bytes) {}

  [[nodiscard]] ByteSpan rest() const { return rest_; }

  ByteSpan take(std::uint64_t size) {
    if (size > rest_.size()) throw FormatError("it is cut short. Download or copy it again.");
    const ByteSpan taken = rest_.first(size);
    rest_ = rest_.subspan(size);
    return taken;
  }

  template <typename T>
  T take() {
    return load<T>(take(sizeof(T)).data());
  }

 private:
  ByteSpan rest_;
};

}  // namespace headrace
