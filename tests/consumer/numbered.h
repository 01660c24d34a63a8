#pragma once

#include <headrace/writer.h>

#include <algorithm>

// Ten grey images of 8×8, each filled with its index and labelled odd or even.
inline std::filesystem::path write_numbered(std::filesystem::path path) {
  namespace hr = headrace;
  hr::Writer writer(path, {hr::Field::image("image", 8, 8, 1), hr::Field::label("label")},
                    {.overwrite = true});
  for (std::int64_t index = 0; index < 10; ++index) {
    const hr::Array image(hr::DType::kUInt8, {8, 8, 1});
    std::ranges::fill(image.as<std::uint8_t>(), index);
    writer.add({image, index % 2});
  }
  writer.finish();
  return path;
}
