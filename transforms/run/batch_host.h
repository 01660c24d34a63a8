#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <string>

namespace headrace {

// What the transform engine needs from the loader while it makes batches. Any thread may call it.
class BatchHost {
 public:
  virtual ~BatchHost() = default;

  // The memory that the loader's user supplies for columns, or null. Its contents are arbitrary.
  [[nodiscard]] virtual std::shared_ptr<void> users_memory(std::size_t bytes) const = 0;

  // Memory that an earlier batch may have had for this column. Its contents are arbitrary.
  [[nodiscard]] virtual std::shared_ptr<void> pooled_memory(std::size_t column,
                                                            std::size_t bytes) const = 0;

  // The same for one sample of the column.
  [[nodiscard]] virtual std::shared_ptr<void> sample_memory(std::size_t column,
                                                            std::size_t bytes) const {
    return pooled_memory(column, bytes);
  }

  // The start of a message about the sample with this index in the dataset.
  [[nodiscard]] virtual std::string place_of(std::int64_t index) const = 0;
};

}  // namespace headrace
