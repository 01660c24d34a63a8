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
  Value file;  // For kFile: Bytes or FileContents.

  // What the value's type or its dataset's features say: kLabel, kMask, kBoxes or kKeypoints.
  std::optional<Kind> declared;
  bool has_other_box_format = false;  // Its boxes are declared not to be x1, y1, x2, y2.
};

struct InferredField {
  std::string name;
  Kind kind = Kind::kArray;  // kImage, kText, kBytes, kArray or kSkip: how its values are held.
  Role role = Role::kNone;
  bool is_xywh = false;
  bool has_guessed_box_format = false;  // The role holds only while the values agree.
};

// One field for each value. Throws ArgumentError if the option `types` names no field, or if
// the options would turn or shrink an image and leave its boxes behind.
std::vector<InferredField> infer_fields(const std::vector<ValueFacts>& values,
                                        const ImportOptions& options, Notes& notes);

// Whether arrays of this shape, in which kVariable may stand, can have the role. Boxes may be one
// box of four numbers.
bool shape_suits_role(const Shape& shape, Role role);

}  // namespace headrace
