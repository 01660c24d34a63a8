#pragma once

#include <string>
#include <vector>

#include "headrace/batch.h"
#include "headrace/op.h"
#include "transforms/step.h"

namespace headrace {

// One field's ops, checked and fused. Immutable, so threads may share one.
class Pipeline {
 public:
  // Throws ArgumentError, with the op's name and the cure, if the ops cannot work on `input`.
  Pipeline(const FieldSpec& input, std::vector<Op> ops, std::int64_t samples_per_thread);

  [[nodiscard]] DType dtype() const { return output_.dtype; }

  // The rest is for images.
  [[nodiscard]] Shape image_shape() const;

  // Applies the ops to the image that `canvas` has started on, and writes it to `out`.
  void run(Canvas& canvas, Random random, void* out, ByteSpan upcoming) const;

  // Makes it write uint8, and returns what is then left to do, if anything.
  std::optional<Conversion> defer_conversion();

  [[nodiscard]] bool has_geometry() const { return !steps_.empty(); }
  [[nodiscard]] std::string describe() const;

 private:
  std::vector<Op> ops_;
  std::vector<const Step*> steps_;
  FieldSpec output_;
  OutputFormat format_;
};

}  // namespace headrace
