#include "formats/file/journal.h"

#include "formats/file/byte_cursor.h"

namespace headrace {
namespace {

// The group's entry, the counts, the statistics and the new rejects follow.
struct RecordHeader {
  std::uint64_t size = 0;
  std::uint64_t checksum = 0;
};

// Returns no bytes unless the file has all of them.
Bytes bytes_at(const File& file, std::uint64_t offset, std::uint64_t size) {
  Bytes bytes(fits(offset, size, file.size()) ? size : 0);
  file.read(offset, bytes);
  return bytes;
}

}  // namespace

Journal::Journal(const std::filesystem::path& path, std::uint64_t identity, const File& partial,
                 WriteProgress& progress)
    : file_(File::create(path, /*keep_contents=*/true)), identity_(identity) {
  while (restore_next(partial, progress)) {
  }
  file_.truncate(size_);
  logged_reject_bytes_ = progress.rejects.size();
}

bool Journal::restore_next(const File& partial, WriteProgress& progress) {
  const Bytes start = bytes_at(file_, size_, sizeof(RecordHeader));
  if (start.empty()) return false;
  const auto header = load<RecordHeader>(start.data());
  const Bytes record = bytes_at(file_, size_ + sizeof header, header.size);
  if (record.empty() || checksum_of_next(record) != header.checksum) return false;

  ByteCursor cursor(record);
  const auto group = cursor.take<GroupEntry>();
  if (checksum(bytes_at(partial, group.offset, group.size)) != group.checksum) return false;
  progress.counts = cursor.take<WriteProgress::Counts>();
  for (StatsAccumulator& stats : progress.stats) stats.restore(cursor);
  progress.rejects += text_of(cursor.rest());
  restored_groups_.push_back(group);
  records_.push_back({progress.counts, size_});
  size_ += sizeof header + record.size();
  return true;
}

void Journal::append(const GroupEntry& group, const WriteProgress& progress) {
  Bytes body;
  extend(body, bytes_of(group));
  extend(body, bytes_of(progress.counts));
  for (const StatsAccumulator& stats : progress.stats) stats.save(body);
  extend(body, bytes_of_text(progress.rejects).subspan(logged_reject_bytes_));
  logged_reject_bytes_ = progress.rejects.size();
  Bytes record;
  extend(record, bytes_of(RecordHeader{body.size(), checksum_of_next(body)}));
  extend(record, body);
  file_.write(size_, record);
  size_ += record.size();
}

bool Journal::confirm(std::int64_t position, std::uint64_t fingerprint) {
  const WriteProgress::Counts& counts = records_[confirmed_].counts;
  if (position < counts.position) return true;
  if (fingerprint != counts.fingerprint) return false;
  ++confirmed_;
  return true;
}

void Journal::drop_unconfirmed() {
  size_ = records_[confirmed_].offset;
  file_.truncate(size_);
}

}  // namespace headrace
