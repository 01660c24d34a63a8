#pragma once

// An edit is one change to one image, with every random choice made: this rectangle, this matrix,
// this factor. The draw pass (draw.h) gives a list of edits for each sample. The code that makes
// pixels and the code that moves masks, boxes and keypoints read that one list, so they cannot
// disagree. Edits are plain numbers, and can be copied to a device as they are.

#include <array>
#include <cstdint>
#include <optional>
#include <type_traits>
#include <variant>

#include "base/pixels.h"
#include "headrace/random.h"
#include "headrace/schema.h"
#include "transforms/kernels/emit.h"
#include "transforms/kernels/kernels.h"

namespace headrace {

struct Size {
  int height = 0;
  int width = 0;

  bool operator==(const Size&) const = default;
};

struct Point {
  double x = 0;
  double y = 0;
};

// A level for each channel. A grey image uses the first.
using Colour = std::array<std::uint8_t, 3>;

namespace edit {

struct Crop {
  Rect rect;

  // Whether a box becomes all zeros unless its centre is strictly inside the rectangle.
  bool zeroes_boxes_outside = false;
};

// Both may be false. A flip that was not drawn is still listed, because a branch on a coin toss
// is mispredicted half of the time, and a small image would feel that.
struct Flip {
  bool horizontal = false;
  bool vertical = false;
};

struct Pad {
  int left = 0;
  int top = 0;
  int right = 0;
  int bottom = 0;
  PadMode mode = PadMode::kConstant;
  Colour fill = {};
  std::optional<double> mask_fill;  // For a mask that has no fill of its own.

  [[nodiscard]] bool is_empty() const { return (left | top | right | bottom) == 0; }
};

struct Resample {
  Size size;
  Filter filter = Filter::kBilinear;
};

struct Warp : headrace::Warp {
  std::optional<double> mask_fill;  // For a mask that has no fill of its own.
};

// A change of colours, as torchvision makes it on a PIL image.
struct Adjust {
  enum Kind : std::uint8_t {
    kBrightness,    // `amount` is a factor.
    kContrast,      // A factor.
    kSaturation,    // A factor.
    kSharpness,     // A factor.
    kHue,           // A share of a full turn.
    kPosterize,     // The bits to keep.
    kSolarize,      // The lowest level to invert.
    kSolarizeAdd,   // timm's op: what to add to the levels below 128.
    kAutocontrast,  // Unused.
    kEqualize,      // Unused.
    kGrey,          // The channels of the result, or 0 to keep their number.
  };

  Kind kind = kBrightness;
  double amount = 0;
};

// Channel c of the result is channel `sources[c]` of the image.
struct PermuteChannels {
  std::array<std::uint8_t, 3> sources = {0, 1, 2};
};

// One step of a weighted sum of several versions of an image. The edits between the steps make
// those versions, and keep the size.
struct Blend {
  enum Step : std::uint8_t {
    kStart,   // Keeps the image, and starts the sum with it.
    kAdd,     // Adds the image to the sum, and goes back to the one that was kept.
    kFinish,  // Goes on with the sum, rounded down.
  };

  Step step = kStart;
  float weight = 0;
};

struct Blur {
  Size kernel;
  double sigma = 0;
};

// Sets a rectangle of 8-bit pixels.
struct Fill {
  Rect rect;
  Colour colour = {};
};

// Sets a rectangle of floating-point values. It is painted after one pass of the image's write
// (node::Write), and its numbers are on the scale of that pass's input.
struct Patch {
  Rect rect;
  int pass = 0;
  std::array<double, 3> mean = {};
  std::array<double, 3> deviation = {};
  std::optional<Random> noise;  // Without it, the rectangle is plain `mean`.
};

// These leave the image as it is, and change its boxes or keypoints.

struct ConvertBoxes {
  BoxFormat format = BoxFormat::kXyxy;
};

struct ClampBoxes {
  std::optional<BoxClamping> clamping;  // Without it, each field has its own.
};

// To the middles of the outermost pixels.
struct ClampKeypoints {};

// Drops the objects whose boxes are too small, or not inside the image.
struct SanitizeBoxes {
  double min_size = 1;
  double min_area = 1;
};

// Drops the objects that have a keypoint outside the image.
struct SanitizeKeypoints {};

}  // namespace edit

template <typename Kind>
concept AnnotationEdit =
    std::is_same_v<Kind, edit::ConvertBoxes> || std::is_same_v<Kind, edit::ClampBoxes> ||
    std::is_same_v<Kind, edit::ClampKeypoints> || std::is_same_v<Kind, edit::SanitizeBoxes> ||
    std::is_same_v<Kind, edit::SanitizeKeypoints>;

using Edit = std::variant<edit::Crop, edit::Flip, edit::Pad, edit::Resample, edit::Warp,
                          edit::Adjust, edit::PermuteChannels, edit::Blend, edit::Blur, edit::Fill,
                          edit::Patch, edit::ConvertBoxes, edit::ClampBoxes, edit::ClampKeypoints,
                          edit::SanitizeBoxes, edit::SanitizeKeypoints>;
static_assert(std::is_trivially_copyable_v<Edit>);

[[nodiscard]] inline bool changes_only_annotations(const Edit& edit) {
  return std::visit([]<typename Kind>(const Kind&) { return AnnotationEdit<Kind>; }, edit);
}

// Throws ArgumentError if an image of this size would have more than kMaxPixels.
void check_area(std::int64_t height, std::int64_t width);

}  // namespace headrace
