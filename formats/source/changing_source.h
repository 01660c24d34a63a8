#pragma once

#include <cstdint>
#include <span>

#include "formats/source/source.h"

namespace headrace {

// A source of ordinary files, which people edit between epochs and between runs.
class ChangingSource : public Source {
 public:
  // Covers values that content_hash() leaves out, such as COCO's objects. 0 if there are none.
  // Saved states depend on it, so it may not change between releases.
  [[nodiscard]] virtual std::uint64_t values_hash() const { return 0; }

  // Looks whether these samples have changed since they were last read. Returns a count of the
  // changes that this call, earlier ones and all reads have noticed. If the count is what it was
  // before a read of these samples began, that read shows them as they are now.
  [[nodiscard]] virtual std::uint64_t count_changes(
      std::span<const std::int64_t> /*samples*/) const {
    return 0;
  }
};

// Null for any other source.
inline const ChangingSource* as_changing(const Source& source) {
  return dynamic_cast<const ChangingSource*>(&source);
}

}  // namespace headrace
