#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "base/file.h"
#include "formats/file/encode.h"
#include "formats/file/layout.h"
#include "formats/file/metadata.h"

namespace headrace {

// Lays encoded samples out as groups, and ends the file with its directory.
class FileBuilder {
 public:
  FileBuilder(File& file, const Schema& schema);

  // Goes on after these groups, which the file holds already, and drops the rest of it.
  void resume(const std::vector<GroupEntry>& groups);

  // One value for each column, the name last. Returns the group that this row ends, if any.
  const GroupEntry* append(std::span<const EncodedValue> row);

  // May be called again, to replace the metadata.
  void write_directory(const Metadata& metadata);

 private:
  void write_group();

  File& file_;
  GroupLayout layout_;
  std::vector<GroupEntry> groups_;  // 48 bytes for each 4 MiB: all that grows with the dataset.
  std::uint64_t written_ = 0;
  Bytes unwritten_;
  std::int64_t samples_ = 0;

  // The group in the making. Its cells' offsets count from the start of the heap.
  std::uint64_t rows_ = 0;
  std::vector<Bytes> columns_;
  Bytes heap_;
};

}  // namespace headrace
