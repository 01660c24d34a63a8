#include <algorithm>
#include <map>
#include <memory>
#include <mutex>
#include <set>
#include <utility>

#include "formats/file/file_source.h"

namespace headrace {
namespace {

// A direct read covers whole blocks, so it starts before its group and ends after it.
struct BlockRange {
  explicit BlockRange(const FileRow& row)
      : lead_in(row.group_offset % File::kBlock),
        offset(row.group_offset - lead_in),
        size(File::whole_blocks(lead_in + row.group_size)) {}

  std::uint64_t lead_in;
  std::uint64_t offset;
  std::uint64_t size;
};

// Each loader makes its own, so no forked child ever uses one.
class BufferedSource final : public FileSource {
 public:
  explicit BufferedSource(std::shared_ptr<const Reader> files) : FileSource(std::move(files)) {
    for (const auto& part : reader().parts()) {
      if (!part->stays_open()) continue;
      for (const auto access : {Part::Access::kScattered, Part::Access::kDirect})
        open_files_[{part.get(), access}] = part->open(access);
    }
  }

  [[nodiscard]] Footprint footprint() const override {
    return {.buffered_bytes = reader().local_bytes()};
  }

  [[nodiscard]] SampleGroup group_of(std::int64_t sample) const override {
    const FileRow row = reader().find(sample);
    return group_around(sample, row, BlockRange(row).size + kPixelSlack, Residence::kBuffered);
  }

  [[nodiscard]] std::optional<HeldRow> read_sample(std::int64_t sample,
                                                   FieldList fields) const override {
    const FileRow row = reader().find(sample);
    if (needs_group_checksum(row, fields)) refuse_if_damaged(row);
    const std::shared_ptr<const File> file = open(*row.part, Part::Access::kScattered);
    const Reader::ReadBytes read = Reader::reading(*file, row.group_offset);
    for (const std::size_t field : fields) reader().check_dense_value(row, field, read);
    return reader().copy(row, fields, [&](std::uint64_t offset, std::span<std::uint8_t> to) {
      read(offset, to);
      file->drop_from_cache(row.group_offset + offset, to.size());
    });
  }

  [[nodiscard]] HeldRow read_group(const SampleGroup& group, const GroupRead& read) const override {
    FileRow row = reader().find(group.first);
    const BlockRange blocks(row);
    const std::shared_ptr<void> memory = read.allocate(group.bytes);
    auto* bytes = static_cast<std::uint8_t*>(memory.get());
    const std::shared_ptr<const File> file = open(*row.part, Part::Access::kDirect);
    file->read_blocks(blocks.offset, {bytes, blocks.size}, blocks.lead_in + row.group_size);
    if (!file->is_direct()) file->drop_from_cache(blocks.offset, blocks.size);
    row.group = bytes + blocks.lead_in;
    check_group(row, read.fields);
    return {static_cast<const Row&>(row), memory};
  }

  void prefetch_sample(std::int64_t sample, FieldList fields) const override {
    const FileRow row = reader().find(sample);
    prefetch_values(row, fields, *open(*row.part, Part::Access::kScattered));
  }

 private:
  [[nodiscard]] std::shared_ptr<const File> open(const Part& part, Part::Access access) const {
    const auto found = open_files_.find({&part, access});
    if (found != open_files_.end()) return found->second;
    return part.open(access);
  }

  // In a file with no checksums of pieces, only the group's checksum covers dense values.
  [[nodiscard]] bool needs_group_checksum(const FileRow& row, FieldList fields) const {
    const auto is_dense = [&](std::size_t field) { return reader().layout().is_dense(field); };
    return row.pieces == nullptr && std::ranges::any_of(fields, is_dense);
  }

  void check_group(const FileRow& first_row, FieldList fields) const {
    for (const std::size_t field : fields) reader().check_dense_column(first_row, field);
    if (!needs_group_checksum(first_row, fields)) return;
    const GroupEntry entry = first_row.part->group(first_row.group_number);
    if (checksum({first_row.group, first_row.group_size}) == entry.checksum) return;
    const std::scoped_lock lock(mutex_);
    damaged_groups_.insert({first_row.part, first_row.group_number});
    throw_damaged_group();
  }

  void refuse_if_damaged(const FileRow& row) const {
    const std::scoped_lock lock(mutex_);
    if (damaged_groups_.contains({row.part, row.group_number})) throw_damaged_group();
  }

  std::map<std::pair<const Part*, Part::Access>, std::shared_ptr<const File>> open_files_;

  mutable std::mutex mutex_;  // Guards `damaged_groups_`.
  mutable std::set<std::pair<const Part*, std::uint64_t>> damaged_groups_;
};

}  // namespace

std::shared_ptr<const Source> make_buffered_source(std::shared_ptr<const Reader> reader) {
  return std::make_shared<BufferedSource>(std::move(reader));
}

}  // namespace headrace
