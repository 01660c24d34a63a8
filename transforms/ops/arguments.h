#pragma once

#include <cstddef>
#include <initializer_list>
#include <optional>
#include <string>
#include <vector>

#include "headrace/op.h"
#include "transforms/ops/table.h"
#include "transforms/plan/nodes.h"

namespace headrace {

inline constexpr Interval kSides{1, kMaxSide};
inline constexpr Interval kMaskLevels{-1e15, 1e15};

// Gives an op's parser its arguments by name. Each function throws ArgumentError if the argument
// has the wrong kind or number of values, or a value outside `limits`.
class ArgumentReader {
 public:
  // `arguments` has each of the entry's parameters, except those that are none.
  ArgumentReader(const OpEntry& entry, const Op::Arguments& arguments, const std::vector<Op>& ops)
      : entry_(entry), arguments_(arguments), ops_(ops) {}

  // `counts` lists the lengths that are allowed, or is empty for any but 0. An argument that is
  // none gives no values.
  [[nodiscard]] std::vector<double> numbers(const std::string& name,
                                            std::initializer_list<std::size_t> counts,
                                            Interval limits) const;
  [[nodiscard]] double number(const std::string& name, Interval limits) const;
  [[nodiscard]] int integer(const std::string& name, Interval limits) const;
  [[nodiscard]] bool flag(const std::string& name) const;

  // Two ends, in order.
  [[nodiscard]] Interval interval(const std::string& name, Interval limits) const;

  // The same, or one number for a distance to both sides of `centre`, or none for `centre` alone.
  [[nodiscard]] Interval interval_around(double centre, const std::string& name,
                                         Interval limits) const;

  [[nodiscard]] bool has(const std::string& name) const { return arguments_.contains(name); }
  [[nodiscard]] bool is_text(const std::string& name) const;
  [[nodiscard]] std::string text(const std::string& name) const;

  // One side, or a height and a width.
  [[nodiscard]] Size size(const std::string& name) const;

  // The arguments that many ops have: "p", "interpolation", "fill", "mask_fill", "padding_mode" and
  // "transforms".
  [[nodiscard]] double probability() const;
  [[nodiscard]] Filter filter() const;
  [[nodiscard]] Colour fill() const;
  [[nodiscard]] std::optional<double> mask_fill() const;
  [[nodiscard]] Interpolation interpolation() const;  // For a warp.
  [[nodiscard]] edit::Pad empty_padding() const;      // It has the mode and the fills.
  [[nodiscard]] const std::vector<Op>& ops() const { return ops_; }

 private:
  const OpEntry& entry_;
  const Op::Arguments& arguments_;
  const std::vector<Op>& ops_;
};

// An argument as descriptions and messages show it: 32, [24, 32] or 'bicubic'.
[[nodiscard]] std::string show_argument(const Op::Argument& argument);

}  // namespace headrace
