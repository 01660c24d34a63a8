#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "base/file.h"
#include "formats/file/layout.h"
#include "formats/file/tally.h"

namespace headrace {

// All that a writer knows of the samples that it has laid out or rejected.
struct Ledger {
  struct Counts {
    std::int64_t position = 0;      // Samples taken, with the rejected ones.
    std::uint64_t fingerprint = 0;  // Of all those.
    std::int64_t rejected = 0;
    std::int64_t oriented = 0;
  };
  Counts counts;
  std::vector<Tally> tallies;
  std::string rejects;  // Rows of CSV.
};

// A log of the ledger after each group, from which an interrupted write goes on. Nothing is synced:
// a record counts only if it and its group are found whole.
class Journal {
 public:
  // Restores `ledger` from an earlier log with this `identity`, as far as `partial` bears it out.
  Journal(const std::filesystem::path& path, std::uint64_t identity, const File& partial,
          Ledger& ledger);

  [[nodiscard]] const std::vector<GroupEntry>& restored() const { return restored_; }
  [[nodiscard]] bool empty() const { return size_ == 0; }

  void append(const GroupEntry& group, const Ledger& ledger);

  // The source is read again from its start, to see that it still holds what was restored.
  [[nodiscard]] bool is_replaying() const { return replayed_ < marks_.size(); }
  [[nodiscard]] bool agrees(std::int64_t position, std::uint64_t fingerprint);
  void forget_unconfirmed();

 private:
  struct Mark {
    Ledger::Counts counts;
    std::uint64_t offset;  // Of its record.
  };
  bool restore_next(const File& partial, Ledger& ledger);

  File file_;
  std::uint64_t identity_;
  std::uint64_t size_ = 0;
  std::size_t logged_rejects_ = 0;
  std::vector<GroupEntry> restored_;
  std::vector<Mark> marks_;
  std::size_t replayed_ = 0;
};

}  // namespace headrace
