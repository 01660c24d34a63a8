#pragma once

#include <cstdint>
#include <deque>
#include <string>
#include <string_view>
#include <vector>

#include "base/pixels.h"

namespace headrace {

// A Python pickle of protocol 2 to 5, read as data: a call is noted and never made. It knows
// numbers, strings, containers and NumPy's arrays. All errors are FormatErrors.
class Pickle {
 public:
  struct Node {
    enum class Type : std::uint8_t { kOther, kInteger, kText, kList, kDict, kGlobal, kCall };
    Type type = Type::kOther;
    std::int64_t integer = 0;
    std::string_view text;  // Also bytes, and a global's name.
    // A dict's keys and values take turns. A call has its callee, its arguments and any state.
    std::vector<const Node*> items;

    [[nodiscard]] const Node& at(std::size_t index) const;
    [[nodiscard]] const Node& operator[](std::string_view key) const;
  };

  // A uint8 array of two dimensions.
  struct Matrix {
    ByteSpan bytes;
    std::uint64_t rows = 0;
    std::uint64_t columns = 0;
    bool column_major = false;
  };

  // `bytes` must outlive it.
  explicit Pickle(ByteSpan bytes);
  Pickle(const Pickle&) = delete;
  Pickle& operator=(const Pickle&) = delete;

  [[nodiscard]] const Node& root() const { return *root_; }
  [[nodiscard]] static Matrix matrix(const Node& node);

 private:
  class Machine;
  std::deque<Node> nodes_;
  std::deque<std::string> decoded_;
  const Node* root_;
};

}  // namespace headrace
