#include "headrace/schema.h"

#include <utility>

#include "base/annotations.h"
#include "base/schema_names.h"

namespace headrace {

std::string_view name_of(FieldType type) { return kTypeNames[static_cast<int>(type)]; }
std::string_view name_of(Role role) { return kRoleNames[static_cast<int>(role)]; }
std::string_view name_of(Compression compression) {
  return kCompressionNames[static_cast<int>(compression)];
}
std::string_view name_of(BoxFormat format) { return kBoxFormatNames[static_cast<int>(format)]; }
std::string_view name_of(BoxClamping clamping) {
  return kBoxClampingNames[static_cast<int>(clamping)];
}

Field Field::integer(std::string name) {
  return {std::move(name), FieldType::kInteger, DType::kInt64};
}

Field Field::label(std::string name, std::vector<std::string> classes) {
  Field field = integer(std::move(name));
  field.role = Role::kLabel;
  field.classes = std::move(classes);
  return field;
}

Field Field::floating(std::string name, DType dtype) {
  return {std::move(name), FieldType::kFloat, dtype};
}

Field Field::array(std::string name, DType dtype, Shape shape) {
  return {std::move(name), FieldType::kArray, dtype, std::move(shape)};
}

Field Field::bytes(std::string name) {
  return {std::move(name), FieldType::kBytes, DType::kUInt8, {kVariable}};
}

Field Field::text(std::string name) {
  return {std::move(name), FieldType::kText, DType::kUInt8, {kVariable}};
}

Field Field::image(std::string name, int channels) {
  return image(std::move(name), kVariable, kVariable, channels);
}

Field Field::image(std::string name, int height, int width, int channels) {
  return {std::move(name), FieldType::kImage, DType::kUInt8, {height, width, channels}};
}

Field Field::mask(std::string name) {
  Field field = image(std::move(name), 1);
  field.role = Role::kMask;
  return field;
}

Field Field::boxes(std::string name) { return boxes(std::move(name), BoxFormat::kXyxy); }

Field Field::boxes(std::string name, BoxFormat format) {
  Field field = array(std::move(name), DType::kFloat32, {kVariable, columns_of(format)});
  field.role = Role::kBoxes;
  field.box_format = format;
  return field;
}

Field Field::keypoints(std::string name, int columns) {
  return {
      std::move(name), FieldType::kArray, DType::kFloat32, {kVariable, columns}, Role::kKeypoints};
}

Field Field::instance_masks(std::string name) {
  Field field = array(std::move(name), DType::kUInt8, {kVariable, kVariable, kVariable});
  field.role = Role::kInstanceMasks;
  return field;
}

Field Field::per_object(std::string name, DType dtype, const Shape& row_shape) {
  Field field = array(std::move(name), dtype, {kVariable});
  field.shape.insert(field.shape.end(), row_shape.begin(), row_shape.end());
  field.role = Role::kPerObject;
  return field;
}

Field Field::belonging_to(std::string owner) const {
  Field field = *this;
  field.belongs_to = std::move(owner);
  return field;
}

Field Field::compressed() const {
  Field field = *this;
  field.compression = Compression::kLz4;
  return field;
}

}  // namespace headrace
