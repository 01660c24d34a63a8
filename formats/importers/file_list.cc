// Lists such as Caffe's, with spaces between the cells: "golden retriever/1.jpg 207". A path may
// hold spaces too, so the cells are found from where the paths end.

#include <algorithm>
#include <cstdint>
#include <map>

#include "base/text.h"
#include "formats/importers/kinds.h"
#include "formats/importers/table.h"

namespace headrace {
namespace {

constexpr std::size_t kListHeadLines = 200;

using Words = std::vector<std::string_view>;

std::string_view take_line(std::string_view& text) {
  const std::string_view line = text.substr(0, text.find('\n'));
  text.remove_prefix(std::min(line.size() + 1, text.size()));
  return trimmed(line);
}

// What is in quotes is one word.
Words words_of_line(std::string_view line) {
  Words words;
  while (!line.empty()) {
    const std::size_t closing_quote = line.starts_with('"') ? line.find('"', 1) : 0;
    const std::size_t from = closing_quote == std::string_view::npos ? 0 : closing_quote;
    words.push_back(line.substr(0, line.find(' ', from)));
    line.remove_prefix(std::min(line.find_first_not_of(' ', words.back().size()), line.size()));
  }
  return words;
}

bool ends_a_path(std::string_view word) {
  if (word.ends_with('"')) word.remove_suffix(1);
  return kind_of_file(word).has_value();
}

// From the first to the last of some words of one line, with the spaces between them.
std::string_view joined(std::string_view first, std::string_view last) {
  return {first.data(), last.data() + last.size()};
}

// How many cells of one word each stand before the first path of a line, and after its last.
struct ListLayout {
  std::size_t leading = 0;
  std::size_t trailing = 0;
  bool has_several_cells = false;
};

ListLayout layout_of_list(std::string_view text, const FileTest& names_a_file) {
  constexpr int kMaxLookups = 8;
  std::map<std::size_t, int> trailing_counts;
  std::optional<std::size_t> proven_leading;
  std::size_t min_leading = SIZE_MAX;
  ListLayout layout;
  int lookups = 0;
  for (std::size_t line = 0; line < kListHeadLines && !text.empty(); ++line) {
    const Words words = words_of_line(take_line(text));
    const std::size_t first_end = std::ranges::find_if(words, ends_a_path) - words.begin();
    if (first_end == words.size()) continue;
    ++trailing_counts[std::find_if(words.rbegin(), words.rend(), ends_a_path) - words.rbegin()];
    layout.has_several_cells |= first_end + 1 < words.size();
    min_leading = std::min(min_leading, first_end);
    // Only the files show whether "cat 1.jpg" is a path, or a label and a path.
    if (proven_leading || min_leading == 0 || ++lookups > kMaxLookups) continue;
    for (std::size_t start = 0; start <= std::min<std::size_t>(first_end, 16) && !proven_leading;
         ++start) {
      if (names_a_file(joined(words[start], words[first_end]))) proven_leading = start;
    }
  }
  if (trailing_counts.empty()) return {};
  layout.leading = std::min(proven_leading.value_or(0), min_leading);
  layout.trailing = std::ranges::max_element(trailing_counts, {}, [](const auto& entry) {
                      return entry.second;
                    })->first;
  layout.has_several_cells |= layout.leading > 0;
  return layout;
}

Words cells_of_line(const Words& words, const ListLayout& layout) {
  const bool has_path = std::ranges::any_of(words, ends_a_path);
  // A header, or a path with no suffix.
  if (!has_path && words.size() <= layout.leading + layout.trailing + 1) return words;
  std::size_t paths_end = words.size() - layout.trailing;
  if (has_path) paths_end = words.rend() - std::find_if(words.rbegin(), words.rend(), ends_a_path);
  const bool is_header = !has_path && std::ranges::none_of(words, [](std::string_view word) {
    return word.find_first_of("/0123456789") != std::string_view::npos;
  });
  Words cells;
  std::size_t start = 0;
  for (std::size_t i = 0; i < words.size(); ++i) {
    const bool is_in_path = !is_header && i >= layout.leading && i + 1 < paths_end;
    if (is_in_path && !ends_a_path(words[i])) continue;
    cells.push_back(joined(words[start], words[i]));
    start = i + 1;
  }
  return cells;
}

}  // namespace

std::optional<std::string> file_list_with_tabs(std::string_view text,
                                               const FileTest& names_a_file) {
  const ListLayout layout = layout_of_list(text, names_a_file);
  if (!layout.has_several_cells) return std::nullopt;
  std::string tabbed;
  tabbed.reserve(text.size() + 1);
  while (!text.empty()) {
    const Words cells = cells_of_line(words_of_line(take_line(text)), layout);
    for (std::size_t i = 0; i < cells.size(); ++i) {
      if (i > 0) tabbed += '\t';
      tabbed += cells[i];
    }
    tabbed += '\n';
  }
  return tabbed;
}

}  // namespace headrace
