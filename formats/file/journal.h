#pragma once

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <string>
#include <vector>

#include "base/file.h"
#include "formats/file/layout.h"
#include "formats/file/stats_accumulator.h"

namespace headrace {

// All that a writer knows of the samples that it has laid out or rejected.
struct WriteProgress {
  struct Counts {
    std::int64_t position = 0;      // Samples taken, with the rejected ones.
    std::uint64_t fingerprint = 0;  // Of all those.
    std::int64_t rejected = 0;
    std::int64_t oriented = 0;
    std::int64_t narrowed = 0;
  };
  Counts counts;
  std::vector<StatsAccumulator> stats;
  std::string rejects;  // Rows of CSV.
};

// A log of the progress after each group, from which an interrupted write goes on. Nothing is
// synced: a record counts only if it and its group are found whole.
class Journal {
 public:
  // Restores `progress` from an earlier log with this `identity`, as far as the `partial` file
  // still holds its groups.
  Journal(const std::filesystem::path& path, std::uint64_t identity, const File& partial,
          WriteProgress& progress);

  [[nodiscard]] const std::vector<GroupEntry>& restored_groups() const { return restored_groups_; }
  [[nodiscard]] bool empty() const { return size_ == 0; }

  void append(const GroupEntry& group, const WriteProgress& progress);

  // A resumed write is given its input again from the start, and compares it with each restored
  // record. It is replaying until all have been confirmed.
  [[nodiscard]] bool is_replaying() const { return confirmed_ < records_.size(); }

  // Returns false if the first `position` samples are not those that were restored.
  [[nodiscard]] bool confirm(std::int64_t position, std::uint64_t fingerprint);
  void drop_unconfirmed();

 private:
  struct RestoredRecord {
    WriteProgress::Counts counts;
    std::uint64_t offset;
  };

  bool restore_next(const File& partial, WriteProgress& progress);

  // The seed makes a record fail in another place, or in the journal of another write.
  [[nodiscard]] std::uint64_t checksum_of_next(ByteSpan body) const {
    return checksum(body, identity_ + size_);
  }

  File file_;
  std::uint64_t identity_;
  std::uint64_t size_ = 0;
  std::size_t logged_reject_bytes_ = 0;
  std::vector<GroupEntry> restored_groups_;
  std::vector<RestoredRecord> records_;
  std::size_t confirmed_ = 0;
};

}  // namespace headrace
