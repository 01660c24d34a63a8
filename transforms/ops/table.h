#pragma once

// The table of ops. An op's entry, beside its function, is all that defines it: configs read the
// table, and scripts/generate_ops.py writes the C++ and Python functions and the manual's list from
// it.

#include <array>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "transforms/ops/draws.h"
#include "transforms/plan/step.h"

namespace headrace {

struct Parameter {
  std::string_view name;

  // "flag", "int", "limit" (an int, where 0 is none), "number", "ints", "numbers", "name",
  // "filter", "policy", "dtype", "value" (numbers or a name) or "ops".
  std::string_view kind;

  // Such as "0.5", "3/4, 4/3" or "bilinear". Empty for none, and null if it must be given.
  const char* preset = nullptr;
};

class ArgumentReader;

struct OpEntry {
  std::string_view name;
  Step (*make)(ArgumentReader&);
  std::array<Parameter, 7> parameters;
  std::string_view doc;
};

// Each is defined in the file of its name.
std::span<const OpEntry> geometry_ops();
std::span<const OpEntry> warp_ops();
std::span<const OpEntry> colour_ops();
std::span<const OpEntry> policy_ops();
std::span<const OpEntry> erase_ops();
std::span<const OpEntry> container_ops();
std::span<const OpEntry> output_ops();
std::span<const OpEntry> batch_ops();
std::span<const OpEntry> annotation_ops();

struct OpGroup {
  std::string_view title;
  std::span<const OpEntry> ops;
};
std::span<const OpGroup> op_table();

struct Interval {
  double least = 0;
  double most = 0;

  double draw(Random& random) const { return random.uniform(least, most); }
};

// Hands an op its arguments, checked.
class ArgumentReader {
 public:
  using Values = std::vector<double>;
  struct Limits {
    double least;
    double most;
  };

  // `arguments` has each of the entry's parameters, but for those that are none.
  ArgumentReader(const OpEntry& entry, const Op::Arguments& arguments, const std::vector<Op>& ops)
      : entry_(entry), arguments_(arguments), ops_(ops) {}

  // `counts` lists the lengths that are allowed; if it is empty, all are. None gives no values.
  [[nodiscard]] Values numbers(const std::string& name, std::initializer_list<std::size_t> counts,
                               Limits limits) const;
  [[nodiscard]] double number(const std::string& name, Limits limits) const {
    return numbers(name, {1}, limits)[0];
  }
  [[nodiscard]] int integer(const std::string& name, Limits limits) const {
    return static_cast<int>(number(name, limits));
  }
  [[nodiscard]] bool flag(const std::string& name) const { return number(name, {0, 1}) != 0; }
  [[nodiscard]] double probability() const { return number("p", {0, 1}); }
  [[nodiscard]] bool is_text(const std::string& name) const;
  [[nodiscard]] std::string text(const std::string& name) const;
  [[nodiscard]] Filter filter() const;
  [[nodiscard]] const std::vector<Op>& ops() const { return ops_; }

  // Two ends, in order. With a `centre`, one number is a distance to both sides of it, and none is
  // the centre alone.
  [[nodiscard]] Interval interval(const std::string& name, Limits limits,
                                  std::optional<double> centre = {}) const;

  // The argument "fill", for each channel.
  [[nodiscard]] std::array<std::uint8_t, 3> fill() const;

 private:
  const OpEntry& entry_;
  const Op::Arguments& arguments_;
  const std::vector<Op>& ops_;
};

inline constexpr int kMaxSide = 1 << 14;
inline constexpr int kUnbounded = 1 << 29;

// Python's round(), which takes halves to the even side.
int rounded(double value);

// Throws ArgumentError if `fill` is a colour and the images are grey.
void check_fill(const FieldSpec& spec, const std::array<std::uint8_t, 3>& fill);

}  // namespace headrace
