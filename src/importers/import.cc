#include "headrace/import.h"

#include <fmt/format.h>

#include <cerrno>
#include <utility>

#include "base/file.h"
#include "base/names.h"
#include "headrace/error.h"
#include "importers/source.h"

namespace headrace {
namespace {

Source recognise(const std::filesystem::path& path, const ImportOptions& options) {
  std::error_code error;
  if (!std::filesystem::is_directory(path, error) && File::open(path).size() == 0) {
    throw FormatError(path.string() + ": the file is empty. Download or copy it again.");
  }
  try {
    for (const auto open : {open_cifar, open_idx, open_class_folders}) {
      if (auto source = open(path, options)) return std::move(*source);
    }
  } catch (const std::filesystem::filesystem_error& failure) {
    throw_file_error(failure.path1(), "read", failure.code().value());
  }
  throw FormatError(path.string() +
                    ": this is no source that Headrace knows. It takes MNIST's IDX files, CIFAR's "
                    "binary batches, and a folder of class folders of images.");
}

// A field of one size is stored as pixels, unless the options ask for something else.
void apply_storage(Schema& schema, const ImportOptions& options) {
  const ImageStorage& images = options.writer.images;
  const bool as_pixels = images.max_side == 0 && (images.encoding == ImageEncoding::kKeep ||
                                                  images.encoding == ImageEncoding::kRaw);
  std::vector<std::string_view> names;
  for (Field& field : schema) {
    if (field.type == FieldType::kImage && !as_pixels) field.shape[0] = field.shape[1] = kVariable;
    names.emplace_back(field.name);
  }
  for (const std::string& name : options.compress)
    schema[index_named("field", name, names)].compression = Compression::kLz4;
}

}  // namespace

ImportSummary import_dataset(const std::filesystem::path& source, const std::filesystem::path& path,
                             const ImportOptions& options) {
  Source opened = recognise(source, options);
  if (!options.labels.empty() && !opened.description.starts_with("CIFAR-100")) {
    throw ArgumentError(source.string() + ": only CIFAR-100 has a choice of labels; leave it out");
  }
  apply_storage(opened.schema, options);
  Writer writer(path, opened.schema, options.writer);
  std::int64_t done = 0;
  opened.read([&](Sample sample, std::string name) {
    writer.add(std::move(sample), std::move(name));
    if (options.progress) options.progress(++done, opened.samples);
  });
  return {opened.description, writer.finish()};
}

}  // namespace headrace
