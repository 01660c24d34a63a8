#pragma once

// A batch pass is one loop over a whole column, cut into items that do not depend on each other.
// Any threads may run any of its items at once, and the result is the same however they share them.

#include <cstddef>
#include <cstdint>
#include <memory>
#include <vector>

#include "base/pixels.h"
#include "headrace/array.h"
#include "transforms/plan/edits.h"

namespace headrace {

class BatchPass {
 public:
  virtual ~BatchPass() = default;

  [[nodiscard]] virtual std::int64_t item_count() const = 0;

  // About how many bytes all items write.
  [[nodiscard]] virtual std::size_t bytes() const = 0;

  virtual void run(std::int64_t item, Scratch& scratch) const = 0;

  // On this thread alone.
  void run_all(Scratch& scratch) const {
    for (std::int64_t item = 0; item < item_count(); ++item) run(item, scratch);
  }
};

// MixUp and CutMix work in place, and each sample takes from the one before it as that was. The
// first takes from the last. So an item is not a sample, but the same stripe of every sample.
// `threads` tells how many stripes are of use.

// `values` is float16, bfloat16 or float32.
[[nodiscard]] std::unique_ptr<BatchPass> blend_pass(Array values, double own_share, int threads);

// `images` has four axes, and contains `rect`.
[[nodiscard]] std::unique_ptr<BatchPass> paste_pass(Array images, bool channels_last,
                                                    const Rect& rect, int threads);

// Sets each row of `shares`, which is float32 N × classes, to 1 at its label and 0 elsewhere. The
// rows beyond `labels` become all zeros.
[[nodiscard]] std::unique_ptr<BatchPass> one_hot_pass(std::vector<std::int64_t> labels,
                                                      Array shares);

// Spreads `smoothing` evenly over the classes, in the first `rows` of `shares`.
[[nodiscard]] std::unique_ptr<BatchPass> smoothing_pass(Array shares, std::int64_t rows,
                                                        double smoothing);

}  // namespace headrace
