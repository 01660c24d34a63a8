#pragma once

#include <chrono>
#include <functional>
#include <map>
#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "headrace/batch.h"
#include "transforms/run/canvas.h"

namespace headrace {

struct Size {
  int height = 0;
  int width = 0;

  bool operator==(const Size&) const = default;
};

enum class Flip : std::uint8_t { kHorizontal, kVertical };

// One change of an image's geometry: a crop, a flip, a padding, a resize or a warp.
using Move = std::variant<Rect, Flip, Padding, Size, Warp>;

// What lies around one field of one sample, where its ops need more than the pixels.
struct Scene {
  // The image's size before `moves`, and whether any field follows it through them.
  Size size;
  std::vector<Move> moves;
  bool is_followed = false;

  // The sample's other fields as they now stand. It uses up `moves`.
  std::function<std::map<std::string, Array>&()> fields;

  // What a user's function gave in place of the image, if that was not one.
  std::optional<Array> result;

  std::chrono::nanoseconds user_time{};
};

// 1 or 3 if `value` is an image, which is uint8 H×W×C or H×W. Else 0.
int channels_in(const Array& value);

// Throws ArgumentError unless a user's function has given an image with these channels.
void check_image(const Array& value, int channels);

// A Scene for a batch.
struct BatchScene {
  Batch& batch;
  std::chrono::nanoseconds& user_time;
  std::int64_t unlabelled = 0;  // The samples at the end that have `padding_label`.
};

}  // namespace headrace
