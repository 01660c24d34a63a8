#include <algorithm>
#include <memory>
#include <utility>

#include "formats/file/file_source.h"

namespace headrace {
namespace {

class MappedSource final : public FileSource {
 public:
  using FileSource::FileSource;

  [[nodiscard]] Footprint footprint() const override {
    return {.in_place_bytes = reader().local_bytes()};
  }

  [[nodiscard]] SampleGroup group_of(std::int64_t sample) const override {
    const FileRow row = reader().find(sample);
    return group_around(sample, row, row.group_size, Residence::kInPlace);
  }

  [[nodiscard]] std::shared_ptr<const Source> buffered() const override {
    return make_buffered_source(shared_reader());
  }

  void locate(std::span<const std::int64_t> samples, FieldList fields,
              std::span<Row> rows) const override {
    const Reader& files = reader();
    for (std::size_t i = 0; i < samples.size(); ++i) {
      const FileRow row = files.find(samples[i]);
      if (!row.is_resident()) continue;  // Its file is remote.
      for (const std::size_t field : fields) files.check_dense_value(row, field);
      rows[i] = static_cast<const Row&>(row);
    }
    for (const std::size_t field : fields) {
      if (files.layout().is_dense(field)) continue;  // dense_values() prefetches those.
      for (const Row& row : rows) {
        if (row.is_resident()) __builtin_prefetch(files.entry(row, field));
      }
    }
  }

  [[nodiscard]] bool is_cached(std::int64_t sample, FieldList fields) const override {
    const FileRow row = reader().find(sample);
    const std::shared_ptr<const File> file = row.part->open();
    const Reader::ReadBytes read = Reader::reading(*file, row.group_offset);
    return std::ranges::all_of(fields, [&](std::size_t field) {
      const Reader::Extent extent = reader().extent_of(row, field, read);
      return file->is_cached(row.group_offset + extent.offset + extent.size / 2);
    });
  }

  void prefetch_sample(std::int64_t sample, FieldList fields) const override {
    const FileRow row = reader().find(sample);
    prefetch_values(row, fields, *row.part->open());
  }

  void prefetch_group(const SampleGroup& group) const override {
    const FileRow row = reader().find(group.first);
    row.part->open()->will_need(row.group_offset, row.group_size);
  }
};

}  // namespace

std::shared_ptr<const Source> make_mapped_source(std::shared_ptr<const Reader> reader) {
  return std::make_shared<MappedSource>(std::move(reader));
}

}  // namespace headrace
