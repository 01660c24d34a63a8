#include "transforms/ops/table.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <charconv>
#include <cmath>

#include "base/context.h"
#include "base/names.h"
#include "headrace/error.h"

namespace headrace {
namespace {

// Deeper than any recipe, and far from the end of the stack.
constexpr int kMaxDepth = 32;

std::string show(const Op::Argument& argument) {
  if (const auto* text = std::get_if<std::string>(&argument)) return "'" + *text + "'";
  const auto& numbers = std::get<std::vector<double>>(argument);
  return numbers.size() == 1 ? fmt::format("{:g}", numbers[0])
                             : fmt::format("[{:g}]", fmt::join(numbers, ", "));
}

Op::Argument parse_preset(std::string_view preset) {
  if (!preset.empty() && preset[0] > '9') return std::string(preset);
  std::vector<double> numbers;
  const char* const end = preset.data() + preset.size();
  for (const char* at = preset.data(); at != end;) {
    const bool divides = *at == '/';
    double number = 0;
    at = std::from_chars(at + (divides ? 1 : *at == ',' ? 2 : 0), end, number).ptr;
    if (divides) {
      numbers.back() /= number;
    } else {
      numbers.push_back(number);
    }
  }
  return numbers;
}

const OpEntry& entry_named(std::string_view name) {
  std::vector<std::string_view> names;
  for (const OpGroup& group : op_table()) {
    for (const OpEntry& entry : group.ops) {
      if (entry.name == name) return entry;
      names.push_back(entry.name);
    }
  }
  std::ranges::sort(names);
  return entry_named(names[index_named("op", name, names)]);
}

int depth_of(const std::vector<Op>& ops) {
  int depth = 0;
  for (const Op& op : ops) depth = std::max(depth, 1 + depth_of(op.transforms()));
  return depth;
}

// Adds the defaults. Returns the arguments that differ from them, as text.
std::string complete(const OpEntry& entry, Op::Arguments& arguments, const std::vector<Op>& ops) {
  std::vector<std::string_view> names;
  std::vector<std::string> shown;
  bool takes_ops = false;
  for (const Parameter& parameter : entry.parameters) {
    takes_ops |= parameter.kind == "ops";
    if (!parameter.name.empty() && parameter.kind != "ops") names.push_back(parameter.name);
  }
  for (const auto& [name, value] : arguments) index_named("argument", name, names);
  if (takes_ops ? ops.empty() && entry.name != "Compose" : !ops.empty())
    throw ArgumentError(takes_ops ? "'transforms' needs at least one op" : "it holds no other ops");
  if (depth_of(ops) > kMaxDepth) throw ArgumentError("its ops are nested too deeply");
  shown.reserve(shown.size() + ops.size());
  for (const Op& op : ops) shown.push_back(op.describe());
  if (takes_ops) shown = {fmt::format("[{}]", fmt::join(shown, ", "))};

  for (const Parameter& parameter :
       std::span(entry.parameters).subspan(takes_ops ? 1 : 0, names.size())) {
    const std::string name(parameter.name);
    const bool required = parameter.preset == nullptr;
    const Op::Argument preset = parse_preset(required ? "" : parameter.preset);
    Op::Argument& value = arguments.try_emplace(name, preset).first->second;
    if (value == Op::Argument() || value == Op::Argument("")) value = preset;
    if (value != preset) shown.push_back(name + "=" + show(value));
    if (value != Op::Argument()) continue;
    if (required) throw ArgumentError(fmt::format("it needs the argument '{}'", name));
    arguments.erase(name);
  }
  return fmt::to_string(fmt::join(shown, ", "));
}

}  // namespace

std::span<const OpGroup> op_table() {
  static const OpGroup kGroups[] = {{"Crops, flips and resizes", geometry_ops()},
                                    {"Warps", warp_ops()},
                                    {"Colour", colour_ops()},
                                    {"Policies", policy_ops()},
                                    {"Erasing", erase_ops()},
                                    {"Containers", container_ops()},
                                    {"Output", output_ops()},
                                    {"On the batch", batch_ops()},
                                    {"Masks, boxes and keypoints", annotation_ops()}};
  return kGroups;
}

Op Op::make(std::string_view name, const Arguments& arguments, const std::vector<Op>& transforms) {
  const OpEntry& entry = entry_named(name);
  try {
    Arguments all = arguments;
    const std::string shown = complete(entry, all, transforms);
    ArgumentReader reader(entry, all, transforms);
    Step step = entry.make(reader);
    step.shown_arguments = shown;
    Op op = Step::wrap(std::string(name), std::move(step));
    op.arguments_ = std::move(all);
    op.transforms_ = transforms;
    return op;
  } catch (const Error&) {
    rethrow_at(std::string(name));
  }
}

ArgumentReader::Values ArgumentReader::numbers(const std::string& name,
                                               std::initializer_list<std::size_t> counts,
                                               Limits limits) const {
  if (!arguments_.contains(name)) return {};
  if (is_text(name)) throw ArgumentError(fmt::format("'{}' takes numbers", name));
  const auto& values = std::get<Values>(arguments_.at(name));
  if (counts.size() > 0 && std::ranges::count(counts, values.size()) == 0) {
    throw ArgumentError(
        fmt::format("'{}' has {} values; give {}", name, values.size(), fmt::join(counts, " or ")));
  }
  const std::string_view kind = std::ranges::find(entry_.parameters, name, &Parameter::name)->kind;
  const bool whole = !kind.starts_with("number") && kind != "value";
  for (const double value : values) {
    if (std::isnan(value) || value < limits.least || value > limits.most ||
        (whole && value != std::floor(value))) {
      throw ArgumentError(fmt::format("'{}' is {}; give {} from {:g} to {:g}", name, show(values),
                                      whole ? "whole numbers" : "numbers", limits.least,
                                      limits.most));
    }
  }
  return values;
}

bool ArgumentReader::is_text(const std::string& name) const {
  return arguments_.contains(name) && std::holds_alternative<std::string>(arguments_.at(name));
}

std::string ArgumentReader::text(const std::string& name) const {
  if (!arguments_.contains(name)) return {};
  if (!is_text(name)) throw ArgumentError(fmt::format("'{}' takes a name", name));
  return std::get<std::string>(arguments_.at(name));
}

Filter ArgumentReader::filter() const {
  constexpr std::string_view kFilters[] = {"nearest", "bilinear", "bicubic"};
  return enum_named<Filter>("interpolation", text("interpolation"), kFilters);
}

Interval ArgumentReader::interval(const std::string& name, Limits limits,
                                  std::optional<double> centre) const {
  if (centre && numbers(name, {1, 2}, limits).size() < 2) {
    const Values given = numbers(name, {1}, {0, limits.most});
    const double reach = given.empty() ? 0 : given[0];
    return {std::max(*centre - reach, limits.least), *centre + reach};
  }
  const Values ends = numbers(name, {2}, limits);
  if (ends[0] > ends[1]) {
    throw ArgumentError(
        fmt::format("'{}' starts above its end; give the lesser value first", name));
  }
  return {ends[0], ends[1]};
}

std::array<std::uint8_t, 3> ArgumentReader::fill() const {
  const Values fill = numbers("fill", {1, 3}, {0, 255});
  const auto level = [&](std::size_t i) {
    return static_cast<std::uint8_t>(fill[i % fill.size()]);
  };
  return {level(0), level(1), level(2)};
}

int rounded(double value) {
  return static_cast<int>(std::nearbyint(std::min<double>(value, kUnbounded)));
}

void check_fill(const FieldSpec& spec, const std::array<std::uint8_t, 3>& fill) {
  if (spec.channels == 1 && std::ranges::count(fill, fill[0]) != 3)
    throw ArgumentError("'fill' is a colour, but the images have one channel; give one value");
}

}  // namespace headrace
