#include "importers/source.h"

#include <algorithm>

#include "base/file.h"

namespace headrace {

std::vector<std::filesystem::directory_entry> entries_of(const std::filesystem::path& folder) {
  std::vector<std::filesystem::directory_entry> entries;
  std::error_code error;
  for (std::filesystem::directory_iterator entry(folder, error), end; !error && entry != end;
       entry.increment(error)) {
    const std::string name = entry->path().filename();
    if (!name.starts_with('.') && name != "__MACOSX") entries.push_back(*entry);
  }
  if (error) throw_file_error(folder, "list", error.value());
  std::ranges::sort(entries, {},
                    [](const auto& entry) -> const std::string& { return entry.path().native(); });
  return entries;
}

std::vector<std::string> numbered_classes(int count) {
  std::vector<std::string> names(count);
  for (int i = 0; i < count; ++i) names[i] = std::to_string(i);
  return names;
}

}  // namespace headrace
