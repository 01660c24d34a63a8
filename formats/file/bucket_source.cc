#include <memory>
#include <utility>

#include "formats/file/file_source.h"
#include "formats/file/remote_file.h"

namespace headrace {
namespace {

// A remote group is always checked whole, so its dense values need no check of their own.
class BucketSource final : public FileSource {
 public:
  BucketSource(std::shared_ptr<const Reader> files, std::shared_ptr<const Source> local)
      : FileSource(std::move(files)), local_(std::move(local)) {}

  [[nodiscard]] Footprint footprint() const override {
    Footprint footprint = local_->footprint();
    footprint.remote_bytes = reader().file_size() - reader().local_bytes();
    footprint.cache_bytes = reader().remote()->cache.limit();
    return footprint;
  }

  [[nodiscard]] std::uint64_t fetched_bytes() const override {
    return reader().remote()->fetched_bytes;
  }

  [[nodiscard]] SampleGroup group_of(std::int64_t sample) const override {
    if (is_local(sample)) return local_->group_of(sample);
    const FileRow row = reader().find(sample);
    return group_around(sample, row, RemoteFile::buffer_size(row.group_size), Residence::kRemote);
  }

  [[nodiscard]] std::shared_ptr<const Source> buffered() const override {
    return make_bucket_source(shared_reader(), make_buffered_source(shared_reader()));
  }

  void locate(std::span<const std::int64_t> samples, FieldList fields,
              std::span<Row> rows) const override {
    if (reader().local_bytes() > 0) local_->locate(samples, fields, rows);
  }

  [[nodiscard]] std::optional<HeldRow> read_sample(std::int64_t sample,
                                                   FieldList fields) const override {
    if (is_local(sample)) return local_->read_sample(sample, fields);
    return reader().copy_from_cache(reader().find(sample), fields);
  }

  [[nodiscard]] HeldRow read_group(const SampleGroup& group, const GroupRead& read) const override {
    if (is_local(group.first)) return local_->read_group(group, read);
    FileRow row = reader().find(group.first);
    const std::shared_ptr<void> memory = read.allocate(group.bytes);
    auto* bytes = static_cast<std::uint8_t*>(memory.get());
    const GroupEntry entry = row.part->group(row.group_number);
    row.part->remote()->load(row.group_number, entry, bytes, read.will_be_reread);
    row.group = bytes;
    return {static_cast<const Row&>(row), memory};
  }

  [[nodiscard]] bool is_cached(std::int64_t sample, FieldList fields) const override {
    if (is_local(sample)) return local_->is_cached(sample, fields);
    const FileRow row = reader().find(sample);
    const GroupEntry entry = row.part->group(row.group_number);
    return row.part->remote()->cached(row.group_number, entry).has_value();
  }

  void prefetch_sample(std::int64_t sample, FieldList fields) const override {
    if (is_local(sample)) local_->prefetch_sample(sample, fields);
  }

  void prefetch_group(const SampleGroup& group) const override {
    if (is_local(group.first)) local_->prefetch_group(group);
  }

 private:
  [[nodiscard]] bool is_local(std::int64_t sample) const {
    return reader().part_of(sample).remote() == nullptr;
  }

  std::shared_ptr<const Source> local_;
};

}  // namespace

std::shared_ptr<const Source> make_bucket_source(std::shared_ptr<const Reader> reader,
                                                 std::shared_ptr<const Source> local) {
  return std::make_shared<BucketSource>(std::move(reader), std::move(local));
}

}  // namespace headrace
