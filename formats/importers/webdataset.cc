// WebDataset shards, with a field for each suffix. The first samples settle the fields, and how the
// files are grouped: shard_reader.h has the rules.

#include "formats/importers/webdataset.h"

#include <fmt/format.h>

#include <algorithm>
#include <functional>
#include <map>
#include <span>
#include <unordered_set>
#include <utility>

#include "base/assert.h"
#include "base/text.h"
#include "formats/file/layout.h"
#include "formats/importers/annotation_fields.h"
#include "formats/importers/kinds.h"
#include "formats/importers/npy.h"
#include "formats/importers/numerals.h"
#include "formats/importers/shard_reader.h"
#include "formats/importers/splits.h"
#include "formats/in_place/archive_listing.h"
#include "formats/in_place/plain_archive.h"
#include "formats/remote/client.h"
#include "formats/remote/concurrently.h"

namespace headrace {
namespace {

namespace fs = std::filesystem;

// The head of a shard ends at the first of these limits.
constexpr std::size_t kHeadSamples = 64;
constexpr std::size_t kHeadFiles = 1024;
constexpr std::size_t kHeadBytes = 32 << 20;

ShardReader reader_in_stored_order(const fs::path& path, const SourceOptions& options) {
  if (options.archives) return {options.archives->open(path), /*sorts_by_name=*/false};
  return ShardReader(path);
}

std::string split_of_member(std::string_view name) {
  const std::size_t slash = name.rfind('/');
  return slash == std::string_view::npos ? "" : split_folder_in(name.substr(0, slash));
}

// Of the folders within the shards, those of the chosen split. Empty if all files are taken.
using ChosenSplits = std::set<std::string>;

std::optional<ShardFile> next_chosen(ShardReader& shard, bool with_contents,
                                     const ChosenSplits& splits) {
  std::optional<ShardFile> file = shard.next(with_contents);
  while (file && !splits.empty() && !splits.contains(split_of_member(file->name)))
    file = shard.next(with_contents);
  return file;
}

std::vector<ShardFile> read_head(ShardReader& shard, bool with_contents,
                                 const ChosenSplits& splits = {}) {
  std::vector<ShardFile> files;
  std::size_t samples = 0;
  std::size_t bytes = 0;
  while (std::optional<ShardFile> file = next_chosen(shard, with_contents, splits)) {
    const auto starts_new = [&](KeyEnd end) {
      return files.empty() || key_of(file->name, end) != key_of(files.back().name, end);
    };
    if (starts_new(KeyEnd::kFirstDot)) {
      if (samples == kHeadSamples || bytes >= kHeadBytes) break;
      ++samples;
    }
    if (starts_new(KeyEnd::kLastDot) && (files.size() >= kHeadFiles || bytes >= 8 * kHeadBytes))
      break;
    bytes += file->bytes.size();
    files.push_back(std::move(*file));
  }
  return files;
}

// How alike the samples are under one way of grouping.
struct Uniformity {
  Uniformity(const std::vector<ShardFile>& files, KeyEnd end) {
    std::vector<ShardFile> names;
    names.reserve(files.size());
    for (const ShardFile& file : files) names.push_back({file.name});
    std::map<std::set<std::string>, std::size_t> counts;
    std::size_t max_count = 0;
    for (const ShardSample& sample : group_samples(std::move(names), end)) {
      std::set<std::string> fields;
      for (const ShardFile& file : sample.files) fields.insert(file.field);
      for (const std::string& field : fields) ++samples_with_field[field];
      ++samples;
      if (++counts[fields] <= max_count) continue;
      max_count = counts[fields];
      usual_fields = fields;
    }
    if (samples > 0) usual_share = static_cast<double>(max_count) / static_cast<double>(samples);
  }

  std::size_t samples = 0;
  std::map<std::string, std::size_t> samples_with_field;
  std::set<std::string> usual_fields;
  double usual_share = 0;  // Of the samples that have just those fields.
};

// The first dot, as in the webdataset package, unless only the last gives samples that are alike.
// It does for cat.0.jpg, cat.0.cls, cat.1.jpg, and for names that hold a hash.
KeyEnd choose_key_end(const std::vector<ShardFile>& files) {
  const Uniformity first(files, KeyEnd::kFirstDot);
  const Uniformity last(files, KeyEnd::kLastDot);
  const bool last_is_sound = last.samples > first.samples || last.usual_share > first.usual_share;
  if (!last_is_sound || last.samples < 2 || last.usual_share < 0.75) return KeyEnd::kFirstDot;
  const bool has_labels = last.usual_fields.size() > 1 && last.usual_fields.contains("label");
  const bool has_few_keys = first.samples < 3 && (has_labels || files.size() > 32);
  return first.usual_share < 0.5 || has_few_keys ? KeyEnd::kLastDot : KeyEnd::kFirstDot;
}

Kind kind_of_suffix(const ShardFile& file) {
  constexpr std::string_view kIntegers[] = {".cls2", ".index", ".inx", ".id"};
  constexpr std::string_view kTexts[] = {".txt",  ".text", ".caption", ".transcript",
                                         ".json", ".jsn",  ".xml"};
  const std::string extension = extension_of("." + file.suffix);
  const std::optional<Kind> by_extension = kind_of_file(extension);
  if (by_extension == Kind::kImage) return may_name_a_mask(file.field) ? Kind::kMask : Kind::kImage;
  if (by_extension == Kind::kArray) {
    const std::optional<Kind> suggested = kind_suggested(file.field);
    return role_of(suggested) != Role::kNone ? *suggested : Kind::kArray;
  }
  if (extension == ".cls") return Kind::kLabel;
  if (std::ranges::count(kIntegers, extension) > 0) return Kind::kInteger;
  return std::ranges::count(kTexts, extension) > 0 ? Kind::kText : Kind::kBytes;
}

Bytes unpacked(const ShardFile& file, Bytes bytes) try {
  if (!file.is_gzipped()) return bytes;
  bytes = gunzipped(open_bytes(std::move(bytes)), file.name)->read_up_to(kMaxValueBytes + 1);
  if (bytes.size() > kMaxValueBytes) throw FormatError(file.name + ": it unpacks to over 2 GB");
  return bytes;
} catch (const FormatError& error) {
  throw BadSample(error.what());
}

bool has_photographs(std::span<const ShardFile* const> examples) {
  constexpr std::size_t kLookedAt = 4;
  const auto holds_photograph = [](const ShardFile* file) {
    return is_photograph(file->field, unpacked(*file, file->bytes));
  };
  return std::ranges::any_of(examples.first(std::min(examples.size(), kLookedAt)),
                             holds_photograph);
}

// Whether a sample that lacks the field's file just has no objects.
bool may_be_missing(Role role) {
  return role == Role::kBoxes || role == Role::kKeypoints || role == Role::kPerObject;
}

Field field_of_files(const std::vector<const ShardFile*>& examples, std::optional<Kind> given,
                     Notes& notes) {
  const ShardFile& first = *examples[0];
  Kind kind = given.value_or(kind_of_suffix(first));
  if (!given && kind == Kind::kMask && has_photographs(examples)) {
    kind = Kind::kImage;
    note_photograph(first.field, notes);
  }
  if (const auto plain = field_of(kind, first.field)) return *plain;
  if (kind == Kind::kClass || kind == Kind::kXywh) {
    throw ArgumentError(
        fmt::format("field '{}': only a manifest's column can have this type", first.field));
  }
  if (kind == Kind::kMask && kind_of_file("." + first.suffix) != Kind::kArray)
    return Field::mask(first.field);
  std::vector<Array> arrays;
  arrays.reserve(examples.size());
  for (const ShardFile* file : examples)
    arrays.push_back(npy_array(unpacked(*file, file->bytes), file->name));
  return array_field(first.field, arrays, role_of(kind), given.has_value());
}

// The rows of the sample's .npy file for this field. 0 if it has none.
std::int64_t rows_of_field(const ShardSample& sample, const std::string& field) {
  const auto file = std::ranges::find(sample.files, field, &ShardFile::field);
  if (file == sample.files.end()) return 0;
  const Array array = npy_array(unpacked(*file, file->bytes), file->name);
  if (array.shape().empty()) return kVariable;
  return array.size_bytes() == 0 ? 0 : array.shape()[0];
}

// Whether the field is named as a value of each object, and has a row for each box in the head.
bool has_object_values(const std::vector<ShardSample>& head, const ShardFile& example) {
  if (kind_of_suffix(example) != Kind::kArray || !names_object_values(example.field)) return false;
  std::set<std::string> boxes;
  for (const ShardSample& sample : head) {
    for (const ShardFile& file : sample.files) {
      if (kind_of_suffix(file) == Kind::kBoxes) boxes.insert(file.field);
    }
  }
  return boxes.size() == 1 && std::ranges::all_of(head, [&](const ShardSample& sample) {
           return rows_of_field(sample, example.field) == rows_of_field(sample, *boxes.begin());
         });
}

// The fields that at least half of the samples have. Images come first, and then the label.
Schema schema_of_head(const std::vector<ShardSample>& head, const ImportOptions& options,
                      Notes& notes) {
  std::map<std::string, std::vector<const ShardFile*>> by_field;
  for (const ShardSample& sample : head) {
    for (const ShardFile& file : sample.files) by_field[file.field].push_back(&file);
  }
  Schema schema;
  std::vector<std::string> names;
  for (const auto& [name, examples] : by_field) {
    names.push_back(name);
    std::optional<Kind> given = kind_given(options, name);
    if (!given && has_object_values(head, *examples[0])) given = Kind::kPerObject;
    const bool is_common = 2 * examples.size() >= head.size();
    const Role role = role_of(given.value_or(kind_of_suffix(*examples[0])));
    if (given != Kind::kSkip && (is_common || may_be_missing(role)))
      schema.push_back(field_of_files(examples, given, notes));
  }
  for (const auto& [name, type] : options.types) {
    if (type == "skip") names.push_back(name);  // It may turn up only later.
  }
  check_types(options, names);
  std::ranges::stable_sort(schema, {}, [](const Field& field) {
    if (field.name == "image") return 0;
    if (field.type == FieldType::kImage && field.role != Role::kMask) return 1;
    return field.role == Role::kLabel ? 2 : 3;
  });
  tie_to_images(schema, options);
  return schema;
}

Value value_of_file(ShardFile& file, const Field& field) {
  if (file.is_link) {
    throw BadSample(fmt::format(
        "{} is a link. Make the shard with tar --dereference --hard-dereference.", file.name));
  }
  Bytes bytes = unpacked(file, std::move(file.bytes));
  if (field.type == FieldType::kArray) return npy_array(std::move(bytes), file.name);
  if (field.type != FieldType::kInteger && field.type != FieldType::kFloat) return bytes;
  const auto number = parse_numeral(trimmed(text_of(bytes)), '.');
  if (number && field.type == FieldType::kFloat) return number->value;
  if (number && number->integer) return *number->integer;
  throw BadSample(fmt::format("{} holds '{}', which is no {}. Correct it, or give --type {}=text.",
                              file.name, as_utf8(text_of(bytes).substr(0, 40)), name_of(field.type),
                              field.name));
}

class WebDataset {
 public:
  WebDataset(std::vector<fs::path> shards, SourceOptions options, Notes& notes)
      : shards_(std::move(shards)), options_(std::move(options)) {
    if (options_.archives) options_.archives->open_all(shards_);
    const fs::path* first = nullptr;
    std::vector<ShardFile> head = first_head(first);
    if (!split_of_member(head[0].name).empty() && choose_inner_split(notes))
      head = first_head(first);

    const Uniformity as_stored(head, choose_key_end(head));
    const bool may_be_unsorted = as_stored.usual_share < 1 || as_stored.usual_fields.size() == 1;
    if (may_be_unsorted && can_sort(*first) && has_scattered_samples(*first, options_)) {
      sorts_by_name_ = true;
      head = head_of(*first);
      notes.emplace_back(
          "a sample's files are not neighbours in the tar, so they were paired by name");
    }
    key_end_ = choose_key_end(head);
    if (key_end_ == KeyEnd::kLastDot)
      notes.emplace_back(
          "the samples' names hold dots, so each key was taken to end at the last dot");
    schema_ = schema_of_head(group_samples(std::move(head), key_end_), options_, notes);
    if (schema_.empty()) {
      throw FormatError(shown_name(*first) +
                        ": its samples have no suffix in common. A sample's files must be "
                        "neighbours, and their names the same up to the first dot.");
    }
  }

  [[nodiscard]] const Schema& schema() const { return schema_; }
  [[nodiscard]] bool has_inner_splits() const { return !splits_.empty(); }

  using SampleVisitor = std::function<void(ShardSample& sample, KeyEnd end)>;

  // Calls `visit` with each sample of a shard, and with the rule that has grouped its files.
  void for_each_sample(std::size_t number, bool with_contents, const SampleVisitor& visit) const {
    SampleGrouper grouper(key_end_, [&](ShardSample& sample) { deliver(sample, visit); });
    ShardReader shard = reader_of(shards_[number]);
    while (std::optional<ShardFile> file = next_chosen(shard, with_contents, splits_))
      grouper.add(std::move(*file));
    require_archive(shard, shards_[number]);
    grouper.finish();
  }

  // Gives the value of a file for a field of the schema.
  using ValueMaker = std::function<Value(ShardFile& file, std::size_t column)>;

  Sample values_of(ShardSample& sample, const ValueMaker& make_value) const {
    constexpr const char* kOrder =
        "A sample's files must be neighbours in the tar's order, as tar --sort=name makes them, "
        "and their names the same up to the first dot.";
    Sample values(schema_.size());
    std::vector<bool> is_present(schema_.size());
    const ShardFile* extra = nullptr;
    for (ShardFile& file : sample.files) {
      if (is_skipped(file)) continue;
      const std::size_t column = column_of(file);
      if (column == schema_.size()) {
        extra = &file;
        continue;
      }
      if (is_present[column])
        throw BadSample(
            fmt::format("it has two files for '{}'. Remove {}.", file.field, file.name));
      values[column] = make_value(file, column);
      is_present[column] = true;
    }
    for (std::size_t column = 0; column < schema_.size(); ++column) {
      if (is_present[column]) continue;
      const Field& field = schema_[column];
      values[column] = Array();
      if (!may_be_missing(field.role) || field.shape.empty() || field.shape[0] != kVariable)
        throw BadSample(fmt::format("it has no file for '{}'. {}", schema_[column].name, kOrder));
    }
    if (extra != nullptr) {
      throw BadSample(
          fmt::format("it has a .{} that the first samples lack. --type {}=skip leaves those out.",
                      extra->suffix, extra->field));
    }
    return values;
  }

 private:
  static void require_archive(const ShardReader& shard, const fs::path& path) {
    if (shard.is_archive()) return;
    const std::string shown = shown_name(path);
    if (remote::is_url(path) && extension_of(shown) == ".zip") {
      throw FormatError(shown + ": it cannot be read as a shard from here. Download it first.");
    }
    throw FormatError(shown + ": it is not a tar or zip archive, as a WebDataset shard must be");
  }

  [[nodiscard]] bool can_sort(const fs::path& path) const {
    return options_.archives || !remote::is_url(path);
  }

  [[nodiscard]] ShardReader reader_of(const fs::path& path) const {
    if (!sorts_by_name_ || !can_sort(path)) return reader_in_stored_order(path, options_);
    if (options_.archives) return {options_.archives->open(path), /*sorts_by_name=*/true};
    return {path, options_.spool_folder};
  }

  [[nodiscard]] std::vector<ShardFile> head_of(const fs::path& path) const {
    ShardReader shard = reader_of(path);
    std::vector<ShardFile> head = read_head(shard, /*with_contents=*/true, splits_);
    require_archive(shard, path);
    return head;
  }

  // The head of the first shard that has samples. `first` is set to that shard.
  std::vector<ShardFile> first_head(const fs::path*& first) const {
    for (const fs::path& path : shards_) {
      std::vector<ShardFile> head = head_of(path);
      first = &path;
      if (!head.empty()) return head;
    }
    throw FormatError(shown_name(shards_[0]) + ": the shards have no samples");
  }

  // The folders of splits that the shards' files lie in. A dry run sees only the first names.
  [[nodiscard]] std::vector<std::string> list_inner_splits() const {
    std::set<std::string> splits;
    std::size_t count = 0;
    for (const fs::path& path : shards_) {
      ShardReader shard = reader_of(path);
      while (const std::optional<ShardFile> file = shard.next(/*with_contents=*/false)) {
        splits.insert(split_of_member(file->name));
        if (options_.read_limit == nullptr || ++count < ReadLimit::kArchiveMembers) continue;
        options_.read_limit->was_reached = true;
        return {splits.begin(), splits.end()};
      }
    }
    return {splits.begin(), splits.end()};
  }

  // For files that lie in folders such as train/. Returns whether some may be left out. Shards that
  // are named after a split may well take images from the folders of several.
  bool choose_inner_split(Notes& notes) {
    const fs::path first = shown_name(shards_[0]);
    const bool is_named_as_split = !parse_split(first.filename().native()).split.empty() ||
                                   parse_split(first.parent_path().filename().native()).is_plain();
    if (options_.split == kNoSplits || (is_named_as_split && options_.split.empty())) return false;
    const std::vector<std::string> splits = list_inner_splits();
    if (options_.split.empty() && splits.size() == 1) return false;
    const std::vector<std::string> chosen = choose_split(splits, options_.split, first, notes);
    splits_ = {chosen.begin(), chosen.end()};
    return true;
  }

  [[nodiscard]] std::size_t column_of(const ShardFile& file) const {
    return std::ranges::find(schema_, file.field, &Field::name) - schema_.begin();
  }

  [[nodiscard]] bool is_skipped(const ShardFile& file) const {
    return kind_given(options_, file.field) == Kind::kSkip;
  }

  // A key with a dot of its own, among keys with none, gives files that are in no field. They are
  // then grouped again by their last dots.
  void deliver(ShardSample& sample, const SampleVisitor& visit) const {
    const bool has_dotted_key = std::ranges::all_of(sample.files, [&](const ShardFile& file) {
      return file.suffix.find('.') != std::string::npos && column_of(file) == schema_.size() &&
             !is_skipped(file);
    });
    if (!has_dotted_key) return visit(sample, key_end_);
    for (ShardSample& each : group_samples(std::move(sample.files), KeyEnd::kLastDot))
      visit(each, KeyEnd::kLastDot);
  }

  std::vector<fs::path> shards_;
  SourceOptions options_;
  ChosenSplits splits_;
  bool sorts_by_name_ = false;
  KeyEnd key_end_ = KeyEnd::kFirstDot;
  Schema schema_;
};

// The samples of shards in place. It keeps only the numbers of each sample's members, and groups
// their names again at each read.
class ShardListing final : public SampleListing {
 public:
  ShardListing(std::shared_ptr<const WebDataset> dataset, const std::vector<fs::path>& paths,
               PlainArchives& archives)
      : dataset_(std::move(dataset)), shards_(paths.size()) {
    for (std::size_t i = 0; i < paths.size(); ++i) shards_[i].archive = archives.open(paths[i]);
    remote::concurrently(shards_.size(), [&](std::size_t number) {
      Shard& shard = shards_[number];
      const auto add = [&](const ShardSample& sample, KeyEnd end) {
        shard.samples.push_back(
            {shard.files.size(), static_cast<std::uint32_t>(sample.files.size()), end});
        for (const ShardFile& file : sample.files) shard.files.push_back(file.listed);
      };
      dataset_->for_each_sample(number, /*with_contents=*/false, add);
    });
    for (Shard& shard : shards_) {
      shard.first_sample = size_;
      size_ += std::ssize(shard.samples);
    }
  }

  [[nodiscard]] std::int64_t size() const override { return size_; }

  [[nodiscard]] std::string name(std::int64_t sample) const override {
    const Found found = find(sample);
    return std::string(key_of(found.archive.members[found.files[0].named_by].name, found.key_end));
  }

  [[nodiscard]] std::optional<Sample> sample(std::int64_t sample, FieldList fields) const override {
    const Found found = find(sample);
    std::vector<ShardFile> files;
    for (const ListedFile& file : found.files)
      files.push_back(read_listed_file(found.archive, file, /*with_contents=*/false));
    std::vector<ShardSample> grouped = group_samples(std::move(files), found.key_end);
    HEADRACE_ASSERT(grouped.size() == 1);
    const auto make_value = [&](ShardFile& file, std::size_t column) -> Value {
      if (std::ranges::count(fields, column) == 0) return {};
      file.bytes = found.archive.read(file.listed.member);
      return value_of_file(file, dataset_->schema()[column]);
    };
    return dataset_->values_of(grouped[0], make_value);
  }

  [[nodiscard]] std::vector<std::int64_t> shard_starts() const {
    std::vector<std::int64_t> starts(shards_.size());
    std::ranges::transform(shards_, starts.begin(), &Shard::first_sample);
    return starts;
  }

  [[nodiscard]] std::vector<ArchiveRange> ranges_of(std::int64_t sample) const {
    const Found found = find(sample);
    std::vector<ArchiveRange> ranges;
    for (const ListedFile& file : found.files)
      ranges.push_back(found.archive.range_of(file.member));
    return ranges;
  }

 private:
  struct ListedSample {
    std::size_t first_file = 0;
    std::uint32_t file_count = 0;
    KeyEnd key_end = KeyEnd::kFirstDot;
  };

  struct Shard {
    std::shared_ptr<const PlainArchive> archive;
    std::int64_t first_sample = 0;
    std::vector<ListedSample> samples;
    std::vector<ListedFile> files;
  };

  struct Found {
    const PlainArchive& archive;
    std::span<const ListedFile> files;
    KeyEnd key_end;
  };

  [[nodiscard]] Found find(std::int64_t sample) const {
    const Shard& shard =
        *std::prev(std::ranges::upper_bound(shards_, sample, {}, &Shard::first_sample));
    const ListedSample& listed = shard.samples[sample - shard.first_sample];
    return {*shard.archive, std::span(shard.files).subspan(listed.first_file, listed.file_count),
            listed.key_end};
  }

  std::shared_ptr<const WebDataset> dataset_;
  std::vector<Shard> shards_;
  std::int64_t size_ = 0;
};

TarContents contents_of(const ShardReader& shard, const std::vector<ShardFile>& head,
                        const fs::path& file, const SourceOptions& options) {
  if (!shard.is_archive()) return {};
  TarContents contents{
      .is_tar = !shard.is_zip(), .is_zip = shard.is_zip(), .is_empty = head.empty()};
  std::size_t images = 0;
  for (const ShardFile& member : head) {
    if (kind_of_file(member.name) != Kind::kImage || is_litter(member.name)) continue;
    ++images;
    contents.folders.insert(fs::path(member.name).parent_path());
  }
  contents.is_mostly_images = 4 * images > 3 * head.size();

  // In class folders, cat.0.jpg and cat.1.jpg share a key too. Numbered suffixes are a sample's
  // views only if several keys in one folder have them, and the tar or its keys are numbered.
  const Uniformity found(head, choose_key_end(head));
  const bool is_shard = is_numbered_as_shard(file);
  const bool has_numbered_keys = std::ranges::any_of(head, [](const ShardFile& member) {
    const std::string key = fs::path(key_of(member.name, KeyEnd::kFirstDot)).filename();
    return without_digits(key) != key;
  });
  const bool could_have_views = found.samples >= 2 && contents.folders.size() <= 1;
  const bool may_have_views =
      could_have_views && options.labels.empty() &&
      (is_shard || !options.types.empty() || (found.samples >= 3 && has_numbered_keys));
  std::vector<std::string> views;
  std::size_t common_fields = 0;
  bool has_labels = false;
  for (const auto& [field, samples] : found.samples_with_field) {
    const bool is_numbered = field.find_first_of("0123456789") == 0;
    if (4 * samples >= 3 * found.samples && (may_have_views || !is_numbered)) ++common_fields;
    if (4 * samples >= 3 * found.samples && is_numbered) views.push_back(field);
    has_labels |= field == "label" && 2 * samples > found.samples;
  }
  contents.is_webdataset = (has_labels && found.samples_with_field.size() > 1) ||
                           (common_fields > 1 && (found.samples > 1 || is_shard));
  if (could_have_views && views.size() > 1) contents.numbered_view = views[0];
  contents.has_image_and_no_label =
      !has_labels && found.usual_fields.contains("image") && images <= found.samples;
  contents.has_uniform_samples =
      contents.is_webdataset || (found.samples > 1 && found.usual_share >= 0.9);
  return contents;
}

}  // namespace

bool is_numbered_as_shard(const fs::path& tar) {
  const std::string stem = shard_stem(shown_name(tar));
  const std::size_t last = stem.find_last_not_of("0123456789");
  if (last == std::string::npos) return true;
  return last + 1 < stem.size() && (stem[last] == '-' || stem[last] == '_');
}

TarContents peek_into_tar(const fs::path& file, const SourceOptions& options) {
  ShardReader shard = reader_in_stored_order(file, options);
  const std::vector<ShardFile> head = read_head(shard, /*with_contents=*/false);
  return shard.is_zip() ? TarContents{.is_zip = true} : contents_of(shard, head, file, options);
}

TarContents peek_into_shard(const fs::path& file, const SourceOptions& options) {
  ShardReader shard = reader_in_stored_order(file, options);
  return contents_of(shard, read_head(shard, /*with_contents=*/false), file, options);
}

bool has_scattered_samples(const fs::path& tar, const SourceOptions& options) {
  ShardReader shard = reader_in_stored_order(tar, options);
  std::unordered_set<std::string> names;
  std::unordered_set<std::string> keys;
  std::string previous;
  while (const std::optional<ShardFile> file = shard.next(/*with_contents=*/false)) {
    const std::string_view first_dot_key = key_of(file->name, KeyEnd::kFirstDot);
    bool is_known_key = false;
    // Either dot may end the key. But cat.0.jpg and cat.1.jpg are only two images.
    if (kind_of_file(file->name) != Kind::kImage)
      is_known_key = keys.contains(std::string(first_dot_key));
    is_known_key |= !keys.emplace(key_of(file->name, KeyEnd::kLastDot)).second;
    const bool is_new_name = names.insert(file->name).second;
    if (is_known_key && is_new_name && first_dot_key != previous) return true;
    previous = first_dot_key;
  }
  return false;
}

ImportSource open_webdataset(const std::vector<fs::path>& shards, const SourceOptions& options) {
  if (options.writer.parts > std::ssize(shards)) {
    throw ArgumentError(fmt::format("{} parts need as many shards, but there are {}",
                                    options.writer.parts, shards.size()));
  }
  ImportSource source{.description = fmt::format("WebDataset, {} shard{}", shards.size(),
                                                 shards.size() > 1 ? "s" : ""),
                      .unit = ImportSource::Unit::kShard,
                      .units = std::ssize(shards),
                      .options_used = {"types"}};
  const auto dataset = std::make_shared<const WebDataset>(shards, options, source.notes);
  source.schema = dataset->schema();
  if (dataset->has_inner_splits()) source.options_used.emplace_back("split");
  const auto is_numbered_view = [](const Field& field) {
    return field.type == FieldType::kImage && without_digits(field.name).empty();
  };
  if (options.types.empty() && std::ranges::all_of(source.schema, is_numbered_view)) {
    source.notes.emplace_back(
        "images whose names agree up to the first dot were taken for views of one sample; "
        "--labels none makes each a sample");
  }
  source.read = [dataset](std::int64_t begin, std::int64_t end, const SampleSink& sink) {
    const auto make_value = [&](ShardFile& file, std::size_t column) {
      return value_of_file(file, dataset->schema()[column]);
    };
    const auto deliver = [&](ShardSample& sample, KeyEnd /*end*/) {
      sink(sample.key, [&] { return dataset->values_of(sample, make_value); });
    };
    for (std::int64_t number = begin; number < end; ++number)
      dataset->for_each_sample(number, /*with_contents=*/true, deliver);
  };
  if (options.archives) {
    const auto samples = std::make_shared<const ShardListing>(dataset, shards, *options.archives);
    source.shard_starts = samples->shard_starts();
    source.listing = listing_in_archives(
        samples, [samples](std::int64_t sample) { return samples->ranges_of(sample); });
  }
  return source;
}

}  // namespace headrace
