#pragma once

#include <initializer_list>
#include <map>
#include <memory>
#include <string>
#include <string_view>
#include <utility>
#include <variant>
#include <vector>

namespace headrace {

class Step;

// One step of a pipeline: an immutable description, which a loader plans and fuses.
// headrace/transforms.h has a function for each op.
class Op {
 public:
  // A number is a list of one, and so is a boolean.
  using Argument = std::variant<std::vector<double>, std::string>;
  using Arguments = std::map<std::string, Argument>;

  // An op by its name, for configs and bindings. Arguments that are left out take their defaults.
  // Throws ArgumentError for an unknown op or argument, or a value that is out of range.
  [[nodiscard]] static Op make(std::string_view name, const Arguments& arguments = {});

  [[nodiscard]] const std::string& name() const { return name_; }
  [[nodiscard]] const Arguments& arguments() const { return arguments_; }

  // Such as "RandomCrop(padding=4, size=32)".
  [[nodiscard]] std::string describe() const;

 private:
  friend class Step;
  Op() = default;

  std::string name_;
  Arguments arguments_;
  std::shared_ptr<const Step> step_;
};

// The ops for each field. A plain list applies to the first image field.
class Transforms {
 public:
  using ByField = std::map<std::string, std::vector<Op>>;

  // NOLINTBEGIN(google-explicit-constructor): a loader takes any of these as it is.
  Transforms() = default;
  Transforms(std::initializer_list<Op> ops) : image_(ops) {}
  Transforms(std::vector<Op> ops) : image_(std::move(ops)) {}
  Transforms(std::initializer_list<ByField::value_type> fields) : fields_(fields) {}
  Transforms(ByField fields) : fields_(std::move(fields)) {}
  // NOLINTEND(google-explicit-constructor)

  [[nodiscard]] const std::vector<Op>& for_image() const { return image_; }
  [[nodiscard]] const ByField& by_field() const { return fields_; }

 private:
  std::vector<Op> image_;
  ByField fields_;
};

}  // namespace headrace
