#include <fmt/format.h>
#include <yaml-cpp/yaml.h>

#include <algorithm>

#include "headrace/error.h"
#include "trainer/config/settings.h"

namespace headrace::trainer {
namespace {

using Kind = Setting::Kind;

// Names a line, counted from 0, for an error.
using PlaceOfLine = std::function<std::string(int)>;

constexpr int kMaxValues = 5000;

// `budget` counts down the values, since aliases may contain themselves or multiply.
Setting convert(const YAML::Node& node, const PlaceOfLine& place, int line, int& budget) {
  Setting setting{.where = place(line)};
  if (--budget < 0) {
    throw ArgumentError(setting.where + ": too many values; does an alias contain itself?");
  }
  if (node.IsScalar()) {
    const bool is_quoted = node.Tag() == "!";
    setting.kind = is_quoted ? Kind::kText : Kind::kPlain;
    setting.text = node.Scalar();
  } else if (node.IsSequence()) {
    setting.kind = Kind::kList;
    for (const YAML::Node& item : node) {
      setting.children.push_back(convert(item, place, item.Mark().line, budget));
      setting.children.back().key = std::to_string(setting.children.size() - 1);
    }
  } else if (node.IsMap()) {
    setting.kind = Kind::kMap;
    for (const auto& entry : node) {
      Setting child = convert(entry.second, place, entry.first.Mark().line, budget);
      child.key = entry.first.Scalar();
      Setting& slot = setting[child.key];
      if (!slot.where.empty()) {
        throw ArgumentError(
            fmt::format("{}: '{}' is given twice; keep one", child.where, child.key));
      }
      slot = std::move(child);
    }
  }
  return setting;
}

Setting load(const std::string& yaml, const PlaceOfLine& place) {
  try {
    std::vector<YAML::Node> documents = YAML::LoadAll(yaml);
    while (documents.size() > 1 && documents.back().IsNull()) documents.pop_back();
    if (documents.size() > 1) {
      throw YAML::Exception(documents[1].Mark(), "a second document; a config has one");
    }
    int budget = kMaxValues;
    return convert(documents.empty() ? YAML::Node() : documents[0], place, 0, budget);
  } catch (const YAML::Exception& error) {
    std::string problem = error.msg;
    std::erase_if(problem, [](char c) { return c < ' ' || c > '~'; });
    throw ArgumentError(fmt::format("{}: not valid YAML: {}", place(error.mark.line), problem));
  }
}

bool is_list_of_scalars(const Setting& setting) {
  return setting.kind == Kind::kList && std::ranges::all_of(setting.children, &Setting::is_scalar);
}

void emit(const Setting& setting, bool json, YAML::Emitter& out) {
  if (setting.is_scalar()) {
    if (setting.kind == Kind::kText) out << YAML::DoubleQuoted;
    out << setting.text;
    return;
  }
  const bool map = setting.kind != Kind::kList;
  if (json || is_list_of_scalars(setting) || setting.children.empty()) out << YAML::Flow;
  out << (map ? YAML::BeginMap : YAML::BeginSeq);
  for (const Setting& child : setting.children) {
    if (!child.is_set()) continue;
    if (map && json) out << YAML::DoubleQuoted;
    if (map) out << child.key;
    emit(child, json, out);
  }
  out << (map ? YAML::EndMap : YAML::EndSeq);
}

// The setting at a dotted `key`. Sections on the way are made as needed, but items of lists are
// not.
Setting& descend(Setting& root, const std::string& key, const std::string& place) {
  Setting* node = &root;
  std::size_t start = 0;
  while (start <= key.size()) {
    const std::size_t end = std::min(key.find('.', start), key.size());
    const std::string name = key.substr(start, end - start);
    const bool lacks_item =
        node->kind == Kind::kList && std::ranges::count(node->children, name, &Setting::key) == 0;
    if (node->is_scalar() || lacks_item) {
      throw ArgumentError(fmt::format("{}: '{}' has no part '{}'", place, node->key, name));
    }
    if (!node->is_set()) *node = {.kind = Kind::kMap, .key = node->key, .where = place};
    node = &(*node)[name];
    start = end + 1;
  }
  return *node;
}

}  // namespace

Setting Setting::parse(const std::string& yaml, const std::string& source) {
  Setting root = load(yaml, [&](int line) { return fmt::format("{}:{}", source, line + 1); });
  if (root.kind != Kind::kMap) {
    throw ArgumentError(source + ": not a config; it needs sections such as 'model:' and 'data:'");
  }
  root.where = source;
  return root;
}

void Setting::assign(const std::string& assignment) {
  const std::string place = fmt::format("argument '{}'", assignment);
  const std::size_t equals = assignment.find('=');
  if (equals == std::string::npos || equals == 0) {
    throw ArgumentError(place + ": expected key=value, such as train.steps=100");
  }
  Setting& node = descend(*this, assignment.substr(0, equals), place);

  // Only brackets and quotes mean YAML, so that a path may hold any character.
  const std::string value = assignment.substr(equals + 1);
  Setting fresh{.kind = Kind::kPlain, .text = value, .where = place};
  if (value.empty() || value == "null" || value.find_first_of("[{\"'") == 0) {
    fresh = load(value, [&](int) -> const std::string& { return place; });
  }
  fresh.key = node.key;
  node = std::move(fresh);
}

Setting& Setting::operator[](std::string_view child) {
  const auto found = std::ranges::find(children, child, &Setting::key);
  if (found != children.end()) return *found;
  return children.emplace_back(Setting{.key = std::string(child)});
}

std::string Setting::json() const {
  YAML::Emitter out;
  out.SetOutputCharset(YAML::EscapeAsJson);
  emit(*this, true, out);
  return out.c_str();
}

std::string Setting::yaml() const {
  YAML::Emitter out;
  emit(*this, false, out);
  return std::string(out.c_str()) + "\n";
}

std::map<std::string, std::string> Setting::flatten() const {
  std::map<std::string, std::string> flat;
  for (const Setting& child : children) {
    if (child.is_scalar()) {
      flat[child.key] = child.text;
    } else if (is_list_of_scalars(child)) {
      flat[child.key] = child.json();
    } else {
      for (auto& [name, value] : child.flatten()) flat[child.key + "." + name] = std::move(value);
    }
  }
  return flat;
}

}  // namespace headrace::trainer
