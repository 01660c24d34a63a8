#include "headrace/import.h"

#include <fmt/format.h>

#include <algorithm>
#include <map>
#include <utility>

#include "base/names.h"
#include "base/text.h"
#include "formats/file/layout.h"
#include "formats/importers/source.h"
#include "formats/importers/text_file.h"
#include "formats/remote/client.h"
#include "headrace/dataset.h"

namespace headrace {
namespace {

namespace fs = std::filesystem;

void refuse_idle_options(const ImportSource& source, const ImportOptions& options) {
  const std::pair<std::string_view, bool> all[] = {{"split", options.split.empty()},
                                                   {"labels", options.labels.empty()},
                                                   {"root", options.root.empty()},
                                                   {"types", options.types.empty()},
                                                   {"decimal", options.decimal.empty()}};
  for (const auto& [name, unset] : all) {
    if (!unset && std::ranges::count(source.takes, name) == 0)
      throw ArgumentError(fmt::format("the option '{}' means nothing for {}; leave it out", name,
                                      source.description));
  }
}

// A field of one size is stored as pixels, unless the options ask for something else.
void apply_storage(Schema& schema, const ImportOptions& options) {
  const ImageStorage& images = options.writer.images;
  const bool as_pixels = images.max_side == 0 && (images.encoding == ImageEncoding::kKeep ||
                                                  images.encoding == ImageEncoding::kRaw);
  std::vector<std::string_view> names;
  for (Field& field : schema) {
    if (field.type == FieldType::kImage && !as_pixels) field.shape[0] = field.shape[1] = kVariable;
    if (field.type == FieldType::kArray && field.role == Role::kMask && images.max_side > 0)
      std::ranges::fill(field.shape, kVariable);
    names.emplace_back(field.name);
  }
  for (const std::string& name : options.compress)
    schema[index_named("field", name, names)].compression = Compression::kLz4;
}

std::vector<std::string> classes_in(const fs::path& path) {
  std::vector<std::string> classes;
  std::error_code ignored;
  if (fs::is_regular_file(path, ignored) && looks_like_text(open_stream(path)->read_up_to(64))) {
    std::vector<std::string> notes;
    const std::string text = decode_text(read_file(path, kMaxValueBytes), notes);
    for (std::string_view rest = trimmed(text); !rest.empty();) {
      const std::string_view line = rest.substr(0, rest.find('\n'));
      classes.emplace_back(trimmed(line));
      rest = trimmed(rest.substr(line.size()));
    }
  } else {
    classes = Dataset(path).classes();
  }
  if (classes.empty()) throw ArgumentError(shown_name(path) + ": it names no classes to take over");
  return classes;
}

// Gives the first label another file's classes, and each sample the number that its class has
// there.
class Relabelling {
 public:
  Relabelling(ImportSource& source, const std::string& origin) : origin_(shown_name(origin)) {
    const auto field = std::ranges::find(source.schema, Role::kLabel, &Field::role);
    if (field == source.schema.end())
      throw ArgumentError(source.description + ": there is no label to give classes to");
    column_ = field - source.schema.begin();
    own_ = std::exchange(field->classes, classes_in(origin));
    if (source.numbered_classes) own_.clear();
    bool all_numerals = true;
    for (const std::string& name : field->classes) {
      numbers_.emplace(name, &name - field->classes.data());
      all_numerals &= name.find_first_not_of("0123456789") == std::string::npos;
    }
    // Folders named 0 to 10 sort as 0, 1, 10, 2, so the label 2 is not class number 2 there.
    by_name_ = !own_.empty() || all_numerals;
    if (!own_.empty() && numbers_.size() < field->classes.size())
      throw ArgumentError(origin_ +
                          ": two of its classes have one name, so names cannot be matched to it");
  }

  void apply(Sample& sample) const {
    if (!by_name_) return;
    auto& label = std::get<std::int64_t>(sample[column_]);
    const std::string name =
        std::cmp_less(label, own_.size()) && label >= 0 ? own_[label] : std::to_string(label);
    const auto found = numbers_.find(name);
    if (found == numbers_.end())
      throw BadSample(fmt::format("its class '{}' is not one of those in {}", name, origin_));
    label = found->second;
  }

 private:
  std::string origin_;
  std::size_t column_ = 0;
  std::vector<std::string> own_;
  std::map<std::string, std::int64_t> numbers_;
  bool by_name_ = false;
};

ImportSummary convert(const fs::path& from, const fs::path& path, const ImportOptions& options) {
  if (remote::is_url(path))
    throw ArgumentError(shown_name(path) + ": write a local file, and then copy it there");
  ImportSource source = open_source(from, options, fs::absolute(path / "..").lexically_normal());
  refuse_idle_options(source, options);
  if (source.units == 0)
    throw FormatError(fmt::format("{}: it has no samples{}", shown_name(from),
                                  options.split.empty() ? "" : " in that split"));
  apply_storage(source.schema, options);
  std::optional<Relabelling> relabelling;
  if (!options.classes_from.empty()) relabelling.emplace(source, options.classes_from);

  WriterOptions resuming = options.writer;
  resuming.resume = true;
  Writer writer(path, source.schema, resuming);
  const auto boundary = [&](int part) {
    return static_cast<std::int64_t>(__int128_t{source.units} * part / std::max(resuming.parts, 1));
  };
  const std::int64_t begin = boundary(resuming.part);
  const std::int64_t end = boundary(resuming.part + 1);
  std::int64_t done = 0;
  source.read(begin, end, [&](std::string name, const std::function<Sample()>& make) {
    std::optional<Sample> sample;
    try {
      Sample made = make();
      if (relabelling) relabelling->apply(made);
      sample = std::move(made);
    } catch (const BadSample& fault) {
      writer.reject(name, fault.what());
    }
    if (sample) writer.add(std::move(*sample), std::move(name));
    if (options.progress) options.progress(++done, source.in_shards ? 0 : end - begin);
  });
  writer.finish();
  return {writer.summary(), source.description, source.notes};
}

}  // namespace

ImportSummary import_dataset(const fs::path& source, const fs::path& path,
                             const ImportOptions& options) {
  for (;;) {
    try {
      return convert(source, path, options);
    } catch (const SourceChanged&) {
      continue;  // Each time, less of the earlier work is left to disagree.
    }
  }
}

}  // namespace headrace
