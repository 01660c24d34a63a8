// Files of tokens become samples that are pieces of the stream. token_windows() joins them again.

#include <fmt/format.h>

#include <algorithm>
#include <set>
#include <string>
#include <utility>
#include <vector>

#include "formats/importers/kinds.h"
#include "formats/importers/source.h"
#include "formats/importers/splits.h"
#include "formats/importers/token_files.h"
#include "formats/remote/client.h"

namespace headrace {
namespace {

namespace fs = std::filesystem;

// Nothing if the option is absent, or has one of the words for a column that is named tokens.
std::optional<DType> token_type_given(const ImportOptions& options) {
  const auto found = options.types.find("tokens");
  if (found == options.types.end() || std::ranges::count(kKindNames, found->second) > 0)
    return std::nullopt;
  return dtype_named(found->second);
}

void keep_token_files_of_split(std::vector<fs::path>& files, const fs::path& path,
                               const std::string& wanted, Notes& notes) {
  const bool are_listed = path.native().find('{') != std::string::npos;
  if (wanted.empty() && (are_listed || files.size() == 1)) return;
  const bool share_folder = files.front().parent_path() == files.back().parent_path();
  std::vector<std::string> names;
  names.reserve(files.size());
  for (const fs::path& file : files)
    names.push_back(share_folder ? file.filename()
                                 : file.parent_path().filename() / file.filename());
  const std::vector<std::string> chosen = choose_split(names, wanted, path.string(), notes);
  const std::set<std::string> kept(chosen.begin(), chosen.end());
  std::vector<fs::path> all = std::exchange(files, {});
  for (std::size_t i = 0; i < all.size(); ++i) {
    if (kept.contains(names[i])) files.push_back(std::move(all[i]));
  }
}

}  // namespace

std::optional<ImportSource> open_tokens(const fs::path& path, const ImportOptions& options) {
  const std::optional<DType> given = token_type_given(options);
  if (remote::is_url(path)) return std::nullopt;
  std::vector<fs::path> files = token_files_at(path);
  if (files.empty() || (!given && !has_llm_c_header(files[0]))) return std::nullopt;
  check_types(options, {"tokens"});

  ImportSource source{.options_used = {"split", "types"}};
  keep_token_files_of_split(files, path, options.split, source.notes);
  const TokenStream stream = open_token_files({files}, {given, "--type tokens="});
  const std::shared_ptr<const Source> pieces = stream.pieces;
  source.description = fmt::format("pieces of a stream of {} tokens in {}",
                                   stream.index.token_count(), path.string());
  source.schema = pieces->schema();
  source.units = pieces->size();
  source.read = [pieces](std::int64_t begin, std::int64_t end, const SampleSink& sink) {
    pieces->before_reading();
    Scratch scratch;
    for (std::int64_t piece = begin; piece < end; ++piece) {
      Row row;
      pieces->locate({&piece, 1}, {}, {&row, 1});
      const StoredArray tokens = pieces->array(row, 0, scratch);
      Array copy = Array::copy_of(pieces->schema()[0].dtype, tokens.shape, tokens.elements.data());
      pieces->check_unchanged({&piece, 1});
      sink({}, [&] { return Sample{std::move(copy)}; });
    }
  };
  return source;
}

}  // namespace headrace
