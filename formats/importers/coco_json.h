#pragma once

// COCO's JSON in a compact form. It is parsed as a stream, and a polygon's coordinate takes four
// bytes, so the memory is a fraction of the file's size.

#include <array>
#include <cstdint>
#include <deque>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "formats/importers/byte_stream.h"
#include "formats/importers/notes.h"

namespace headrace {

// Ids are kept as text, since some tools write strings. The number 7.0 is "7".
struct CocoCategory {
  std::string id;
  std::string name;
  std::vector<std::string> keypoints;
  bool is_listed = false;  // If not, only annotations mention it.
};

// A stretch of one of CocoFile's pools.
struct PoolRange {
  std::size_t begin = 0;
  std::size_t end = 0;

  [[nodiscard]] std::size_t size() const { return end - begin; }
};

struct CocoObject {
  std::int64_t line = 0;
  std::size_t category = 0;                  // A place in CocoFile::categories.
  std::optional<std::array<double, 4>> box;  // x, y, width, height.
  std::optional<double> area;
  bool is_crowd = false;

  // Polygons are each their number of coordinates, and then those, on the polygons' grid. An RLE is
  // its counts.
  PoolRange segmentation;
  bool is_rle = false;
  std::array<int, 2> rle_size = {};  // Height, width.

  PoolRange keypoints;
};

struct CocoImage {
  std::string id;
  std::string file_name;
  std::string url;
  double height = 0;
  double width = 0;
  std::int64_t line = 0;  // 0 if only annotations mention the image.

  std::vector<std::size_t> objects;  // Places in CocoFile::objects.
  std::vector<std::string> captions;
  std::string fault;  // What is wrong with it or its first bad annotation, from "line N" on.
};

struct CocoFile {
  std::deque<CocoImage> images;
  std::vector<std::size_t> listed_images;  // Places in `images`, in the file's order.
  std::vector<CocoCategory> categories;
  std::deque<CocoObject> objects;
  std::deque<std::int32_t> segmentations;
  std::deque<double> keypoints;

  bool has_annotations = false;         // Even an empty list of them.
  bool has_whole_image_labels = false;  // Annotations with neither a box nor a segmentation.
  std::set<std::string> unused_keys;
  Notes notes;
};

// Nothing if the stream is not COCO's JSON. Throws FormatError, which names the line, if it is but
// cannot be read. The fault of one annotation or image is kept as that image's `fault`.
[[nodiscard]] std::optional<CocoFile> parse_coco(ByteStream& stream);

}  // namespace headrace
