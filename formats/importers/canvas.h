#pragma once

// Annotations are drawn on a canvas: the image as its annotator saw it. The file may have been
// resized since, or may be stored sideways with an EXIF orientation. This finds out which, and puts
// the annotations where the writer expects them.

#include <span>
#include <string>

#include "formats/codecs/image_header.h"
#include "formats/codecs/instance_masks.h"
#include "formats/file/reshaping.h"
#include "formats/importers/annotated_images.h"
#include "formats/importers/tree.h"
#include "headrace/writer.h"

namespace headrace {

struct ImageFile {
  std::string path;
  Value value;  // For the writer.
  ImageExtent extent;
};

// Of a JPEG in a folder it reads only the header. Throws BadSample.
[[nodiscard]] ImageFile open_image_file(Tree& tree, const std::string& path);

// The same for a value that has been taken from the tree.
[[nodiscard]] ImageFile image_file_of(const Tree& tree, const std::string& path, Value value);

// Whether coordinates, of which this is the largest, are shares of the image's sides and no pixels.
// People do draw a little beyond the edge.
[[nodiscard]] inline bool are_shares(double largest) { return largest > 0 && largest < 1.5; }

// The size that annotations declare for their image. Both are 0 if they declare none.
struct DeclaredSize {
  double height = 0;
  double width = 0;
};

// Whether one size is the other at some scale, with each side rounded to whole pixels.
[[nodiscard]] bool has_proportions(DeclaredSize declared, int height, int width);

class Canvas {
 public:
  // `declarer` names in messages what declares the size. Throws BadSample if no turning or even
  // scaling makes that size the image's.
  Canvas(const ImageFile& image, DeclaredSize declared, const std::string& declarer, Exif exif,
         Assumptions& assumptions);

  // The image's size, seen as the annotator saw it.
  [[nodiscard]] int height() const { return turn_.height; }
  [[nodiscard]] int width() const { return turn_.width; }

  // From the declared size to that one.
  [[nodiscard]] double scale_y() const { return scale_y_; }
  [[nodiscard]] double scale_x() const { return scale_x_; }

  // Scales rows of `columns` numbers, of which the first `points` pairs are x and y.
  void scale(std::span<double> rows, std::size_t columns, std::size_t points) const;

  // The same for coordinates from 0 to 1.
  void scale_shares(std::span<double> rows, std::size_t columns, std::size_t points) const;

  // Whether place() would leave a mask of this size as it is.
  [[nodiscard]] bool keeps(int height, int width) const;

  // The writer's value for boxes or keypoints that have been scaled, or for a uint8 mask of H×W.
  [[nodiscard]] Array place(const Array& value, const Field& field) const;

  // The writer's value for instance masks of this canvas's size.
  [[nodiscard]] Bytes place(const InstanceMasks& masks) const;

  // Row-major runs in a mask of `height` by `width`, resized to this canvas.
  [[nodiscard]] std::vector<PixelRun> resized(std::vector<PixelRun> runs, int height,
                                              int width) const;

 private:
  [[nodiscard]] Array resized(const Array& mask) const;

  double scale_y_ = 1;
  double scale_x_ = 1;
  Reshaping turn_;  // From the canvas to where the writer expects annotations.
};

}  // namespace headrace
