#pragma once

#include <memory>

#include "formats/source/source.h"
#include "headrace/dataset.h"

namespace headrace {

// What only our own code does with a Dataset.
struct DatasetAccess {
  [[nodiscard]] static Dataset make(std::shared_ptr<const Source> source);
  [[nodiscard]] static const std::shared_ptr<const Source>& source(const Dataset& dataset);
};

// It lasts as long as any copy of the dataset.
[[nodiscard]] inline const Source& source_of(const Dataset& dataset) {
  return *DatasetAccess::source(dataset);
}

}  // namespace headrace
