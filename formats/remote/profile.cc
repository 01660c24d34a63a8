#include "formats/remote/profile.h"

#include <fmt/format.h>

#include <algorithm>
#include <initializer_list>

#include "base/environment.h"
#include "base/file.h"
#include "base/text.h"
#include "formats/remote/http.h"
#include "headrace/error.h"

namespace headrace::remote {
namespace {

using Settings = std::map<std::string, std::string>;

std::string first_set(std::initializer_list<std::string> choices) {
  const auto* found = std::ranges::find_if_not(choices, &std::string::empty);
  return found == choices.end() ? "" : *found;
}

// A comment at a line's end needs a space before it, since a secret may hold any character.
std::string_view without_comment(std::string_view line) {
  for (const char* mark : {" #", " ;", "\t#", "\t;"}) line = line.substr(0, line.find(mark));
  return trimmed(line);
}

// `[profile "a b"]` gives "profile a b".
std::string section_named(std::string_view line) {
  std::string title(trimmed(line.substr(1, line.find(']') - 1)));
  const std::size_t gap = title.find_first_of(" \t");
  if (gap == std::string::npos) return title;
  std::erase_if(title, [](char c) { return c == '"' || c == '\''; });
  return fmt::format("{} {}", title.substr(0, gap),
                     trimmed(title.substr(std::min(gap, title.size()))));
}

std::map<std::string, Settings> read_sections(const char* variable, const char* usual) {
  std::string path = first_set({environment(variable), usual});
  if (path.starts_with("~/")) path = environment("HOME") + path.substr(1);
  std::error_code unreachable;
  if (!std::filesystem::is_regular_file(path, unreachable)) return {};
  const Bytes bytes = read_file(path, 16 << 20);
  std::string_view rest(reinterpret_cast<const char*>(bytes.data()), bytes.size());
  if (rest.starts_with("\xef\xbb\xbf")) rest.remove_prefix(3);
  if (rest.find('\0') != std::string_view::npos)
    throw ArgumentError(path + ": this is not UTF-8 text; save it as that");

  std::map<std::string, Settings> sections;
  std::string section;
  std::string parent;  // A key with no value, under which lines are indented.
  while (!rest.empty()) {
    const std::string_view raw = rest.substr(0, rest.find_first_of("\r\n"));
    rest.remove_prefix(std::min(raw.size() + 1, rest.size()));
    const std::string_view line = without_comment(raw);
    if (line.empty() || line[0] == '#' || line[0] == ';') continue;
    if (line[0] == '[' || (raw[0] != ' ' && raw[0] != '\t')) parent.clear();
    if (line[0] == '[') {
      sections.try_emplace(section = section_named(line));
    } else if (const std::size_t sign = line.find_first_of("=:"); sign != std::string::npos) {
      const std::string key = parent + lower_case(trimmed(line.substr(0, sign)));
      const std::string& value = sections[section][key] = trimmed(line.substr(sign + 1));
      if (value.empty() && parent.empty()) parent = key + '.';
    }
  }
  return sections;
}

}  // namespace

Profile::Profile()
    : name_(
          first_set({environment("AWS_PROFILE"), environment("AWS_DEFAULT_PROFILE"), "default"})) {
  auto config = read_sections("AWS_CONFIG_FILE", "~/.aws/config");
  auto credentials = read_sections("AWS_SHARED_CREDENTIALS_FILE", "~/.aws/credentials");
  const std::string title = "profile " + name_;
  if (name_ != "default" && !config.contains(title) && !credentials.contains(name_)) {
    throw ArgumentError(
        fmt::format("neither AWS's config file nor its credentials file has the profile '{}'; "
                    "check AWS_PROFILE",
                    name_));
  }
  settings_ = credentials[name_];
  settings_.merge(config[title]);
  if (name_ == "default") settings_.merge(config[name_]);
  services_ = config["services " + (*this)["services"]];
}

std::string Profile::operator[](const std::string& key) const {
  return settings_.contains(key) ? settings_.at(key) : "";
}

std::string Profile::region() const {
  std::string region = first_set({environment("AWS_REGION"), environment("AWS_DEFAULT_REGION"),
                                  (*this)["region"], "us-east-1"});
  if (!is_plain_word(region))
    throw ArgumentError(fmt::format("'{}' is no region's name; check AWS_REGION", region));
  return region;
}

std::string Profile::endpoint(const std::string& service) const {
  const std::string key = service + ".endpoint_url";
  std::string url =
      first_set({environment(("AWS_ENDPOINT_URL_" + upper_case(service)).c_str()),
                 environment("AWS_ENDPOINT_URL"), services_.contains(key) ? services_.at(key) : "",
                 (*this)[key], (*this)["endpoint_url"]});
  if (!url.empty() && !url.starts_with("http://") && !url.starts_with("https://")) {
    throw ArgumentError(
        "the endpoint, from AWS_ENDPOINT_URL or the profile, must start with https:// or http://");
  }
  while (url.ends_with('/')) url.pop_back();
  return url;
}

std::string Profile::aws_host(const std::string& service) const {
  const std::string where = region();
  return fmt::format("{}.{}.amazonaws.com{}", service, where,
                     where.starts_with("cn-") ? ".cn" : "");
}

}  // namespace headrace::remote
