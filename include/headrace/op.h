#pragma once

#include <cstddef>
#include <initializer_list>
#include <map>
#include <memory>
#include <string>
#include <string_view>
#include <type_traits>
#include <utility>
#include <variant>
#include <vector>

namespace headrace {

struct ParsedOp;

// One number or several, as torchvision takes sizes and paddings: 32 or {24, 32}.
struct Numbers {
  // NOLINTBEGIN(google-explicit-constructor)
  Numbers(double value) : values{value} {}
  Numbers(std::initializer_list<double> list) : values(list) {}
  template <typename Range>
    requires std::is_arithmetic_v<typename Range::value_type>
  Numbers(const Range& range) : values(range.begin(), range.end()) {}
  // NOLINTEND(google-explicit-constructor)

  std::vector<double> values;
};

// One op of a pipeline: an immutable description, which a loader checks and fuses.
// headrace/transforms.h has a function for each op.
class Op {
 public:
  // A number is a list of one, and so is a boolean.
  using Argument = std::variant<std::vector<double>, std::string>;
  using Arguments = std::map<std::string, Argument>;

  // An op by its name, for configs and bindings. Arguments that are left out take their defaults.
  // `transforms` is for an op that holds others, as RandomApply does.
  // Throws ArgumentError for an unknown op or argument, or a value that is out of range.
  [[nodiscard]] static Op make(std::string_view name, const Arguments& arguments = {},
                               const std::vector<Op>& transforms = {});

  [[nodiscard]] const std::string& name() const { return name_; }
  [[nodiscard]] const Arguments& arguments() const { return arguments_; }
  [[nodiscard]] const std::vector<Op>& transforms() const { return transforms_; }

  // False if it is known to draw nothing.
  [[nodiscard]] bool is_random() const;

  // Such as "RandomCrop(size=32, padding=4)".
  [[nodiscard]] std::string describe() const;

 private:
  friend struct ParsedOp;
  Op() = default;

  std::string name_;
  Arguments arguments_;
  std::vector<Op> transforms_;
  std::shared_ptr<const ParsedOp> parsed_;
};

// Numbers, or a name such as "random".
struct NumbersOrName {
  // NOLINTBEGIN(google-explicit-constructor)
  NumbersOrName(double number) : value(std::vector{number}) {}
  NumbersOrName(std::initializer_list<double> list) : value(std::vector(list)) {}
  template <std::size_t kSize>
  NumbersOrName(const char (&name)[kSize]) : value(std::string(name)) {}
  // NOLINTEND(google-explicit-constructor)

  Op::Argument value;
};

// The ops for each field. A plain list applies to the first image in LoaderOptions::fields that is
// not a mask, and masks, boxes and keypoints follow that image. With lists by field, they follow
// the loaded image that the dataset stores first.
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
