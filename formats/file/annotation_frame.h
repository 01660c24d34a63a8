#pragma once

// A photograph may be stored sideways, with an EXIF orientation that viewers follow. Its
// annotations were then drawn either on the stored pixels or on the upright picture.

#include <cstddef>
#include <cstdint>
#include <optional>

#include "headrace/schema.h"

namespace headrace {

class ImageDecoder;

enum class AnnotationFrame : std::uint8_t { kStored, kUpright };

// The place of the image that the field follows: a mask's, or a paired image's. Nothing for a field
// that follows none.
[[nodiscard]] std::optional<std::size_t> image_followed_by(const Schema& schema, std::size_t field);

// What a sample shows of the frame of one image's annotations, given that the image is stored with
// this size and is upright with its sides exchanged. In this order, it goes by a mask's size, by
// fields named width and height, and by boxes or keypoints that fit only one way.
[[nodiscard]] std::optional<AnnotationFrame> frame_shown_by(const Schema& schema,
                                                            const Sample& sample, std::size_t image,
                                                            int stored_height, int stored_width,
                                                            ImageDecoder& decoder);

}  // namespace headrace
