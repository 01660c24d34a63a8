#include "trainer/pipelines.h"

#include <fmt/format.h>

#include <charconv>
#include <cmath>

#include "headrace/error.h"

namespace headrace::trainer {
namespace {

using Kind = Setting::Kind;

// Also settles the value's type in the tree.
std::optional<double> number(Setting& value) {
  if (value.kind != Kind::kPlain) return std::nullopt;
  if (value.text == "True") value.text = "true";
  if (value.text == "False") value.text = "false";
  if (value.text == "true" || value.text == "false") return value.text == "true";
  double parsed = 0;
  const char* end = value.text.data() + value.text.size();
  const auto result = std::from_chars(value.text.data(), end, parsed);
  if (result.ec != std::errc() || result.ptr != end || !std::isfinite(parsed)) {
    value.kind = Kind::kText;
    return std::nullopt;
  }
  value.text = fmt::to_string(parsed);
  return parsed;
}

Op::Argument read_argument(Setting& value) {
  if (const auto single = number(value)) return std::vector{*single};
  if (value.is_scalar()) return value.text;
  std::vector<double> numbers;
  for (Setting& item : value.children) {
    if (const auto next = number(item)) numbers.push_back(*next);
  }
  if (value.kind != Kind::kList || numbers.size() != value.children.size()) {
    throw ArgumentError(fmt::format("'{}' must be a number, a list of them or text", value.key));
  }
  return numbers;
}

Op read_op(Setting& item) {
  if (item.is_scalar()) {
    item.kind = Kind::kText;
    return Op::make(item.text);
  }
  if (item.kind == Kind::kMap && item.children.size() == 1) {
    Setting& op = item.children.front();
    if (!op.is_set()) op.kind = Kind::kMap;
    if (op.kind == Kind::kMap) {
      Op::Arguments arguments;
      for (Setting& value : op.children) {
        if (value.is_set()) arguments[value.key] = read_argument(value);
      }
      return Op::make(op.key, arguments);
    }
  }
  throw ArgumentError("write an op as 'ToTensor', or as 'RandomCrop: {size: 32, padding: 4}'");
}

std::vector<Op> read_ops(Setting& list) {
  if (list.kind != Kind::kList) {
    throw ArgumentError(
        fmt::format("{}: '{}' must be a list of ops, such as [ToTensor]", list.where, list.key));
  }
  std::vector<Op> ops;
  for (Setting& item : list.children) {
    try {
      ops.push_back(read_op(item));
    } catch (const ArgumentError& error) {
      throw ArgumentError(fmt::format("{}: {}", item.where, error.what()));
    }
  }
  return ops;
}

}  // namespace

Transforms::ByField read_pipelines(Setting& setting) {
  Transforms::ByField pipelines;
  if (setting.kind == Kind::kMap) {
    for (Setting& field : setting.children) {
      if (field.is_set()) pipelines[field.key] = read_ops(field);
    }
  } else if (setting.is_set()) {
    pipelines[""] = read_ops(setting);
  }
  return pipelines;
}

Transforms::ByField without_augmentation(Transforms::ByField pipelines) {
  const std::set<std::string> kept = {"CenterCrop", "ChannelsLast", "Grayscale", "Normalize",
                                      "Pad",        "Resize",       "ToDtype",   "ToTensor"};
  for (auto& [field, ops] : pipelines) {
    std::erase_if(ops, [&](const Op& op) { return !kept.contains(op.name()); });
  }
  return pipelines;
}

}  // namespace headrace::trainer
