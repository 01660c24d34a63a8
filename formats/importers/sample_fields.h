#pragma once

// The fields of samples that a program hands over one by one, as Python does. The program states
// facts about the values of its first sample, and the rules here say what each value is.

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "formats/importers/kinds.h"
#include "formats/importers/notes.h"
#include "headrace/schema.h"

namespace headrace {

struct ValueFacts {
  enum class Form : std::uint8_t {
    kText,
    kFile,          // Bytes, or a path.
    kEncodedImage,  // A file that is declared to be an image.
    kPicture,       // A decoded image object, such as Pillow's.
    kArray,         // Also a number, or a list of them.
  };

  std::string name;  // Empty if the value has only a position.
  bool is_positional = false;
  Form form = Form::kArray;
  std::optional<DType> dtype;  // Nothing for a list that is empty or ragged.
  Shape shape;                 // For the two forms of image: height, width, channels.
  bool has_palette = false;
  Shape canvas;  // The height and width that boxes or keypoints declare, if they do.

  // For kFile and kEncodedImage: Bytes or FileContents. For the other forms: the values, if they
  // are bytes and may be those of a mask.
  Value content;

  // What the value's type or its dataset's features say: kImage, kLabel, kMask, kBoxes or
  // kKeypoints.
  std::optional<Kind> declared;
};

struct InferredField {
  std::string name;
  Kind kind = Kind::kArray;  // kImage, kText, kBytes, kArray or kSkip: how its values are held.
  Role role = Role::kNone;
  bool is_xywh = false;
  bool has_guessed_box_format = false;  // The role holds only while the values agree.
  bool has_coco_keys = false;           // Such a guess has keys of COCO's beside it.
  std::string image;                    // Its own, if there are several or that is an array.

  // The boxes that it may have a row for. That holds only while the numbers of rows agree. Unless
  // `is_named_for_objects`, those must also differ from sample to sample.
  std::string boxes;
  bool is_named_for_objects = false;
};

// One field for each value. Throws ArgumentError if the options would
// turn or shrink an image and leave its boxes behind.
std::vector<InferredField> infer_fields(const std::vector<ValueFacts>& values,
                                        const ImportOptions& options, Notes& notes);

// Whether arrays of this shape, in which kVariable may stand, can have the role. Boxes may be one
// box of four numbers.
bool shape_suits_role(const Shape& shape, Role role);

}  // namespace headrace
