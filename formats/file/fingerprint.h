#pragma once

#include <cstdint>
#include <string_view>

#include "headrace/schema.h"

namespace headrace {

// A running hash of all that a writer has been given. By it a resumed write knows that its input is
// still the same.
class InputFingerprint {
 public:
  void add_text(std::string_view text);

  // A file counts by its name, size, mode and time, and is not read. Returns the value's size.
  std::uint64_t add_value(const Value& value);

  [[nodiscard]] std::uint64_t hash() const { return hash_; }

 private:
  std::uint64_t hash_ = 0;
};

}  // namespace headrace
