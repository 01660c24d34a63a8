#include "formats/file/journal.h"

#include "formats/file/byte_cursor.h"

namespace headrace {
namespace {

// The group's entry, the counts, the tallies and the new rejects follow.
struct RecordHeader {
  std::uint64_t size = 0;
  std::uint64_t contents = 0;
};

// Nothing unless the file has all of them.
Bytes bytes_at(const File& file, std::uint64_t offset, std::uint64_t size) {
  Bytes bytes(fits(offset, size, file.size()) ? size : 0);
  file.read(offset, bytes);
  return bytes;
}

}  // namespace

Journal::Journal(const std::filesystem::path& path, std::uint64_t identity, const File& partial,
                 Ledger& ledger)
    : file_(File::create(path, /*keep_contents=*/true)), identity_(identity) {
  while (restore_next(partial, ledger)) {
  }
  file_.truncate(size_);
  logged_rejects_ = ledger.rejects.size();
}

bool Journal::restore_next(const File& partial, Ledger& ledger) {
  const Bytes start = bytes_at(file_, size_, sizeof(RecordHeader));
  if (start.empty()) return false;
  const auto header = load<RecordHeader>(start.data());
  const Bytes record = bytes_at(file_, size_ + sizeof header, header.size);
  if (record.empty() || checksum(record, identity_ + size_) != header.contents) return false;

  ByteCursor cursor(record);
  const auto group = cursor.take<GroupEntry>();
  if (checksum(bytes_at(partial, group.offset, group.size)) != group.checksum) return false;
  ledger.counts = cursor.take<Ledger::Counts>();
  for (Tally& tally : ledger.tallies) tally.restore(cursor);
  ledger.rejects += text_of(cursor.rest());
  restored_.push_back(group);
  marks_.push_back({ledger.counts, size_});
  size_ += sizeof header + record.size();
  return true;
}

void Journal::append(const GroupEntry& group, const Ledger& ledger) {
  Bytes body;
  extend(body, bytes_of(group));
  extend(body, bytes_of(ledger.counts));
  for (const Tally& tally : ledger.tallies) tally.save(body);
  extend(body, bytes_of_text(ledger.rejects).subspan(logged_rejects_));
  logged_rejects_ = ledger.rejects.size();
  Bytes record;
  extend(record, bytes_of(RecordHeader{body.size(), checksum(body, identity_ + size_)}));
  extend(record, body);
  file_.write(size_, record);
  size_ += record.size();
}

bool Journal::agrees(std::int64_t position, std::uint64_t fingerprint) {
  const Ledger::Counts& counts = marks_[replayed_].counts;
  if (position < counts.position) return true;
  if (fingerprint != counts.fingerprint) return false;
  ++replayed_;
  return true;
}

void Journal::forget_unconfirmed() { file_.truncate(size_ = marks_[replayed_].offset); }

}  // namespace headrace
