#pragma once

#include <array>
#include <functional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "headrace/op.h"
#include "headrace/random.h"
#include "transforms/canvas.h"

namespace headrace {

// The sizes that one side of an image may have.
struct Extent {
  int least = 0;
  int most = 0;
};

// What the planner knows of a field at one point of its pipeline.
struct FieldSpec {
  bool is_image = false;
  DType dtype = DType::kUInt8;
  int channels = 0;
  Extent height;
  Extent width;
  bool channels_last = false;

  // A floating-point image's values are (pixel - offset) * scale.
  std::array<double, 3> offset = {};
  std::array<double, 3> scale = {1, 1, 1};
};

// What an Op does.
class Step {
 public:
  static const Step& of(const Op& op) { return *op.step_; }

  // Runs once. It updates the spec, or throws an ArgumentError with the cure.
  std::function<void(FieldSpec&)> plan;

  // Runs on each image. Empty for an op that the last pass does.
  std::function<void(Canvas&, Random&)> apply;

  bool images_only = true;

  // The arguments that differ from their defaults, as text.
  std::string shown_arguments;
};

// Hands an op its arguments, checked. An argument with no default is required.
class ArgumentReader {
 public:
  using Numbers = std::vector<double>;
  struct Limits {
    double least;
    double most;
    bool whole = false;
  };

  explicit ArgumentReader(const Op::Arguments& given) : given_(given) {}

  // `counts` lists the lengths that are allowed.
  Numbers numbers(const std::string& name, std::initializer_list<std::size_t> counts, Limits limits,
                  const Numbers& preset = {});
  double number(const std::string& name, Limits limits, double preset) {
    return numbers(name, {1}, limits, {preset})[0];
  }
  bool flag(const std::string& name) { return number(name, {0, 1, true}, 0) != 0; }
  std::string text(const std::string& name, const std::string& preset = {});

  // Every argument that was read, defaults included. Throws if one was given and not read.
  [[nodiscard]] const Op::Arguments& finish() const;
  [[nodiscard]] const std::string& shown() const { return shown_; }

 private:
  template <typename T>
  const T& read(const std::string& name, const T& preset, const char* kind);

  const Op::Arguments& given_;
  Op::Arguments read_;
  std::string shown_;
};

struct OpEntry {
  std::string_view name;
  Step (*make)(ArgumentReader&);
};

// Every op, for C++, Python and configs alike.
std::span<const OpEntry> op_table();

}  // namespace headrace
