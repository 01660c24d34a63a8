#pragma once

// The passes that put samples of different shapes into one column. An item is a sample, which goes
// into the first corner of its place. The rest of that place gets the padding's value.

#include <cstddef>
#include <memory>
#include <vector>

#include "headrace/array.h"
#include "transforms/kernels/emit.h"
#include "transforms/run/batch_passes.h"

namespace headrace {

// `padding` is one value of the column's type. It is empty if `values` holds the padding already.
[[nodiscard]] std::unique_ptr<BatchPass> copy_pass(std::vector<Array> samples, Array values,
                                                   Array padding, std::size_t written_bytes);

// `images` are uint8 C×H×W with kPixelSlack after each, and are converted as `format` says. So the
// wide values are written only once.
[[nodiscard]] std::unique_ptr<BatchPass> convert_pass(std::vector<Array> images, Array values,
                                                      Array padding, const OutputFormat& format);

}  // namespace headrace
