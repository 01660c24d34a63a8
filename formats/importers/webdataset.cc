// WebDataset shards: tars in which neighbouring files that share a key are one sample. The key is
// the path up to the first dot of the file's name, and the rest is the suffix.

#include <fmt/format.h>

#include <algorithm>
#include <map>

#include "base/text.h"
#include "formats/file/layout.h"
#include "formats/importers/archive_reader.h"
#include "formats/importers/kinds.h"
#include "formats/importers/npy.h"
#include "formats/importers/numerals.h"
#include "formats/importers/source.h"

namespace headrace {
namespace {

namespace fs = std::filesystem;

// The fields are settled on this much of the first shard.
constexpr std::size_t kHeadSamples = 64;
constexpr std::size_t kHeadBytes = 32 << 20;

struct Piece {
  std::string suffix;
  std::string field;
  Bytes bytes;
  bool is_link = false;
};

struct Group {
  std::string key;
  std::vector<Piece> parts;
};

// "seg.png" and "seg.jpg" are both "seg", and a lone "png" or "jpg" is "image".
void name_fields(Group& group) {
  const auto is_bare_image = [](const Piece& part) {
    return part.suffix.find('.') == std::string::npos &&
           kind_of_file("." + part.suffix) == Kind::kImage;
  };
  const bool lone = std::ranges::count_if(group.parts, is_bare_image) == 1;
  for (Piece& part : group.parts) {
    part.field = lone && is_bare_image(part) ? "image"
                 : part.suffix == "cls" ? "label"
                                        : as_utf8(part.suffix.substr(0, part.suffix.rfind('.')));
  }
}

class Shard {
 public:
  explicit Shard(const fs::path& path)
      : name_(shown_name(path)), reader_(ArchiveReader::open(open_stream(path), name_)) {
    if (reader_) advance();
  }

  [[nodiscard]] bool is_tar() const { return reader_ && !reader_->is_zip(); }

  void require_tar() const {
    if (!is_tar())
      throw FormatError(name_ + ": it is not a tar archive, as a WebDataset shard must be");
  }

  std::optional<Group> next(bool with_contents = true) {
    if (!member_) return std::nullopt;
    Group group{member_->name.substr(0, dot_)};
    for (; member_ && member_->name.substr(0, dot_) == group.key; advance()) {
      if (group.parts.size() > kMaxFields && !with_contents) break;
      if (group.parts.size() > kMaxFields)
        throw FormatError(
            fmt::format("{}: over {} files have the key '{}'", name_, kMaxFields, group.key));
      group.parts.push_back({lower_case(member_->name.substr(dot_ + 1)),
                             {},
                             with_contents ? reader_->contents() : Bytes(),
                             !member_->target.empty()});
    }
    name_fields(group);
    return group;
  }

 private:
  // As WebDataset does, it passes over folders and names with no suffix.
  void advance() {
    while ((member_ = reader_->next())) {
      dot_ = member_->name.find('.', member_->name.rfind('/') + 1);
      if (dot_ != std::string::npos && !is_litter(member_->name)) return;
    }
  }

  std::string name_;
  std::unique_ptr<ArchiveReader> reader_;
  std::optional<ArchiveReader::Member> member_;
  std::size_t dot_ = 0;
};

Kind infer_kind(const Piece& part) {
  const std::string extension = extension_of("." + part.suffix);
  const auto suggested = kind_suggested(part.field);
  const auto by_name = kind_of_file(extension);
  if (by_name == Kind::kImage)
    return suggested == Kind::kMask || suggested == Kind::kLabel ? Kind::kMask : Kind::kImage;
  if (by_name == Kind::kArray) return role_of(suggested) != Role::kNone ? *suggested : Kind::kArray;
  if (extension == ".cls") return Kind::kLabel;
  constexpr std::string_view kIntegers[] = {".cls2", ".index", ".inx", ".id"};
  constexpr std::string_view kTexts[] = {".txt",        ".text", ".caption",
                                         ".transcript", ".json", ".xml"};
  if (std::ranges::count(kIntegers, extension) > 0) return Kind::kInteger;
  return std::ranges::count(kTexts, extension) > 0 ? Kind::kText : Kind::kBytes;
}

Field field_for(const std::vector<const Piece*>& examples, std::optional<Kind> given) {
  const std::string& name = examples[0]->field;
  const Kind kind = given.value_or(infer_kind(*examples[0]));
  if (const auto plain = field_of(kind, name)) return *plain;
  if (kind == Kind::kClass || kind == Kind::kXywh)
    throw ArgumentError(
        fmt::format("field '{}': only a manifest's column can have this type", name));
  if (kind == Kind::kMask && kind_of_file("." + examples[0]->suffix) != Kind::kArray)
    return Field::mask(name);
  std::vector<Array> arrays;
  arrays.reserve(examples.size());
  for (const Piece* part : examples) arrays.push_back(npy_array(part->bytes, part->suffix));
  return array_field(name, arrays, role_of(kind), given.has_value());
}

Value value_of(Piece& part, const Field& field) {
  if (part.is_link)
    throw BadSample(
        fmt::format("its .{} is a link; make the shard with tar --dereference --hard-dereference",
                    part.suffix));
  if (field.type == FieldType::kArray) return npy_array(std::move(part.bytes), part.suffix);
  if (field.type != FieldType::kInteger && field.type != FieldType::kFloat)
    return std::move(part.bytes);
  const auto number = parse_numeral(trimmed(text_of(part.bytes)), '.');
  if (number && field.type == FieldType::kFloat) return number->value;
  if (number && number->integer) return *number->integer;
  throw BadSample(fmt::format("its .{} is '{}', and no {}. Fix it, or give --type {}=text.",
                              part.suffix, text_of(part.bytes).substr(0, 40), name_of(field.type),
                              field.name));
}

Sample sample_of(Group& group, const Schema& schema, const ImportOptions& options) {
  Sample sample(schema.size());
  std::vector<bool> present(schema.size());
  for (Piece& part : group.parts) {
    if (kind_given(options, part.field) == Kind::kSkip) continue;
    const std::size_t column = std::ranges::find(schema, part.field, &Field::name) - schema.begin();
    if (column == schema.size() || present[column]) {
      throw BadSample(
          fmt::format("it has a .{} that the first samples lack. --type {}=skip leaves those out.",
                      part.suffix, part.field));
    }
    sample[column] = value_of(part, schema[column]);
    present[column] = true;
  }
  for (std::size_t column = 0; column < schema.size(); ++column) {
    if (!present[column])
      throw BadSample(
          fmt::format("it has no file for '{}'. A sample's files must be neighbours in the tar.",
                      schema[column].name));
  }
  return sample;
}

// What most of the first samples have. Images come first, then the label.
Schema infer_schema(const fs::path& path, const ImportOptions& options) {
  Shard shard(path);
  shard.require_tar();
  std::vector<Group> head;
  for (std::size_t bytes = 0; head.size() < kHeadSamples && bytes < kHeadBytes;) {
    auto group = shard.next();
    if (!group) break;
    for (const Piece& part : group->parts) bytes += part.bytes.size();
    head.push_back(std::move(*group));
  }
  if (head.empty()) throw FormatError(shown_name(path) + ": the shard has no samples");
  std::map<std::string, std::vector<const Piece*>> by_field;
  for (const Group& group : head) {
    for (const Piece& part : group.parts) by_field[part.field].push_back(&part);
  }
  Schema schema;
  std::vector<std::string> names;
  for (const auto& [name, examples] : by_field) {
    names.push_back(name);
    const auto given = kind_given(options, name);
    if (given != Kind::kSkip && 2 * examples.size() >= head.size())
      schema.push_back(field_for(examples, given));
  }
  for (const auto& [name, type] : options.types) {
    if (type == "skip") names.push_back(name);  // It may turn up only later.
  }
  check_types(options, names);
  std::ranges::stable_sort(schema, {}, [](const Field& field) {
    return field.name == "image"                                          ? 0
           : field.type == FieldType::kImage && field.role != Role::kMask ? 1
           : field.role == Role::kLabel                                   ? 2
                                                                          : 3;
  });
  return schema;
}

}  // namespace

// Images in folders may share a key too, as cat.0.jpg and cat.1.jpg do, but not their suffixes.
bool looks_like_webdataset(const fs::path& file) {
  Shard shard(file);
  if (!shard.is_tar()) return false;
  std::map<std::string, std::size_t> counts;
  std::size_t groups = 0;
  for (std::optional<Group> group; groups < 16 && (group = shard.next(/*with_contents=*/false));
       ++groups) {
    for (const Piece& part : group->parts) {
      if (part.suffix.find_first_of("0123456789") != 0) ++counts[part.field];
    }
  }
  if (counts.contains("label") && 2 * counts["label"] > groups && counts.size() > 1) return true;
  std::erase_if(counts, [&](const auto& count) { return 4 * count.second < 3 * groups; });
  return counts.size() > 1 && groups > 1;
}

ImportSource open_webdataset(const std::vector<fs::path>& shards, const ImportOptions& options) {
  if (options.writer.parts > std::ssize(shards)) {
    throw ArgumentError(fmt::format("{} parts need as many shards, but there are {}",
                                    options.writer.parts, shards.size()));
  }
  ImportSource source{.description = fmt::format("WebDataset, {} shard{}", shards.size(),
                                                 shards.size() > 1 ? "s" : ""),
                      .schema = infer_schema(shards[0], options),
                      .units = std::ssize(shards),
                      .takes = {"types"},
                      .in_shards = true};
  source.read = [shards, options, schema = source.schema](std::int64_t begin, std::int64_t end,
                                                          const SampleSink& sink) {
    for (std::int64_t number = begin; number < end; ++number) {
      Shard shard(shards[number]);
      shard.require_tar();
      while (auto group = shard.next())
        sink(group->key, [&] { return sample_of(*group, schema, options); });
    }
  };
  return source;
}

}  // namespace headrace
