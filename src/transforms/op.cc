#include "headrace/op.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <cmath>

#include "base/context.h"
#include "base/names.h"
#include "headrace/error.h"
#include "transforms/step.h"

namespace headrace {
namespace {

std::string show(const std::string& text) { return "'" + text + "'"; }

std::string show(const std::vector<double>& numbers) {
  return numbers.size() == 1 ? fmt::format("{:g}", numbers[0])
                             : fmt::format("[{:g}]", fmt::join(numbers, ", "));
}

}  // namespace

template <typename T>
const T& ArgumentReader::read(const std::string& name, const T& preset, const char* kind) {
  const auto found = given_.find(name);
  if (found == given_.end() && preset.empty())
    throw ArgumentError(fmt::format("it needs the argument '{}'", name));
  const T* value = found == given_.end() ? &preset : std::get_if<T>(&found->second);
  if (value == nullptr) throw ArgumentError(fmt::format("'{}' takes {}", name, kind));
  if (*value != preset)
    shown_ += fmt::format("{}{}={}", shown_.empty() ? "" : ", ", name, show(*value));
  return std::get<T>(read_[name] = *value);
}

ArgumentReader::Numbers ArgumentReader::numbers(const std::string& name,
                                                std::initializer_list<std::size_t> counts,
                                                Limits limits, const Numbers& preset) {
  Numbers values = read(name, preset, "numbers");
  if (std::ranges::count(counts, values.size()) == 0) {
    throw ArgumentError(
        fmt::format("'{}' has {} values; give {}", name, values.size(), fmt::join(counts, " or ")));
  }
  for (const double value : values) {
    if (std::isnan(value) || value < limits.least || value > limits.most ||
        (limits.whole && value != std::floor(value))) {
      throw ArgumentError(fmt::format("'{}' is {}; give {} from {:g} to {:g}", name, show(values),
                                      limits.whole ? "whole numbers" : "numbers", limits.least,
                                      limits.most));
    }
  }
  return values;
}

std::string ArgumentReader::text(const std::string& name, const std::string& preset) {
  return read(name, preset, "a name");
}

const Op::Arguments& ArgumentReader::finish() const {
  std::vector<std::string_view> names;
  for (const auto& [name, value] : read_) names.emplace_back(name);
  for (const auto& [name, value] : given_) index_named("argument", name, names);
  return read_;
}

Op Op::make(std::string_view name, const Arguments& arguments) {
  std::vector<std::string_view> names;
  for (const OpEntry& entry : op_table()) names.push_back(entry.name);
  const OpEntry& entry = op_table()[index_named("op", name, names)];
  Op op;
  op.name_ = name;
  try {
    ArgumentReader reader(arguments);
    Step step = entry.make(reader);
    step.shown_arguments = reader.shown();
    op.arguments_ = reader.finish();
    op.step_ = std::make_shared<Step>(std::move(step));
  } catch (const Error&) {
    rethrow_at(op.name_);
  }
  return op;
}

std::string Op::describe() const { return fmt::format("{}({})", name_, step_->shown_arguments); }

}  // namespace headrace
