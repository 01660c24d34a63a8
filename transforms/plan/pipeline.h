#pragma once

#include <string>
#include <vector>

#include "headrace/batch.h"
#include "headrace/op.h"
#include "transforms/plan/step.h"

namespace headrace {

// One list of ops, checked and fused. Once it is set up, threads may share one.
class Pipeline {
 public:
  // Throws ArgumentError, with the op's name and the cure, if the ops cannot work on `input`.
  Pipeline(FieldSpec input, std::vector<Op> ops);

  [[nodiscard]] const FieldSpec& spec() const { return spec_; }

  // Whether a user's function decides the shape or the type.
  [[nodiscard]] bool is_open() const { return spec_.size_is_open || spec_.values_are_open; }

  // For images that go straight into a batch: returns the shape of one. Throws ArgumentError if
  // they have no one size.
  Shape write_to_batches(std::int64_t samples_per_thread);

  // Makes it write uint8, and returns what is then left to do, if anything.
  std::optional<Conversion> defer_conversion();

  [[nodiscard]] bool changes_canvas() const { return !on_canvas_.empty(); }
  [[nodiscard]] bool changes_batch() const { return !on_batch_.empty(); }

  // Applies the ops to the image that `canvas` has started on.
  void apply(Canvas& canvas, Random& random) const {
    for (const Action::OnCanvas& action : on_canvas_) action(canvas, random);
  }

  // Then writes it: to its place in a batch, or if the pipeline is open, as an array.
  void write(Canvas& canvas, void* out, ByteSpan upcoming, bool may_stream) const;
  [[nodiscard]] Array result(Canvas& canvas, Scene& scene, Random& random) const;

  // For a field that is not an image.
  [[nodiscard]] Array result(Array value, Scene& scene, Random& random) const;

  // The part of the stored image that the ops will need. It uses up the canvas's start.
  [[nodiscard]] Rect region(Canvas& canvas, Random random) const;

  void finish(BatchScene& scene, Random random) const;

  [[nodiscard]] std::string describe() const;

 private:
  [[nodiscard]] Shape shape_of(Size size, int channels) const;
  void write_patched(Canvas& canvas, void* out, ByteSpan upcoming, bool streams) const;

  std::vector<Op> ops_;
  FieldSpec spec_;
  OutputFormat format_;
  bool outgrows_cache_ = false;
  std::vector<Action::OnCanvas> on_canvas_;
  std::size_t lazy_count_ = 0;  // How many at the start of those only describe a region.
  std::vector<Action::OnValue> on_value_;
  std::vector<Action::OnBatch> on_batch_;
};

}  // namespace headrace
