#pragma once

#include <cstdint>
#include <filesystem>
#include <memory>
#include <set>
#include <string>
#include <vector>

#include "formats/arrow/cells.h"
#include "formats/arrow/file_bytes.h"
#include "formats/arrow/library.h"

namespace headrace {

using ColumnNames = std::set<std::string>;

// The rows of a row group, in memory. Threads share them.
class DecodedRows {
 public:
  // Uses the batch where it lies. `memory` is what it may point into.
  DecodedRows(const RecordBatch& batch, std::vector<HeldBytes> memory);

  // Copies the batches into one buffer. Arrow's allocator keeps about twice what its arrays hold,
  // and clears new pages for each. This way it only ever reuses the room for one group.
  DecodedRows(const std::vector<RecordBatch>& batches, const ReadOptions& options);

  [[nodiscard]] std::size_t size_bytes() const;
  [[nodiscard]] std::int64_t size() const { return ends_.empty() ? 0 : ends_.back(); }

  // A struct, with a member for each column that was read.
  [[nodiscard]] ArrowCell operator[](std::int64_t row) const;

 private:
  void add(const RecordBatch& batch);

  std::vector<HeldBytes> memory_;
  std::shared_ptr<const ArrowArray> batch_;  // Unless the rows were copied.
  std::vector<CellArray> arrays_;
  std::vector<std::int64_t> ends_;  // The number of rows up to the end of each batch.
};

// Rows that another library holds, as Hugging Face's `datasets` does. They must not change.
struct TableInMemory {
  struct Batch {
    RecordBatch rows;
    std::uint64_t bytes = 0;
  };

  std::string name;            // For messages.
  std::string fingerprint;     // Tells these rows from any others.
  std::vector<Batch> batches;  // At least one.
};

// A Parquet file, or an Arrow file or stream, whose record batches count as row groups. Threads
// share it. Its errors name it: FormatError if it is damaged, and FileError if it has changed.
class TableFile {
 public:
  struct Range {
    std::uint64_t begin = 0;
    std::uint64_t end = 0;
  };

  struct RowGroup {
    std::int64_t rows = 0;
    std::uint64_t memory_bytes = 0;  // An estimate, for all columns once they are decoded.
    bool is_mapped = false;          // Its cells are used where they lie, and take no memory.
    Range stored;                    // Where all its columns lie in the file.
  };

  // It tells the format by the file's content.
  static std::unique_ptr<TableFile> open(std::unique_ptr<FileBytes> bytes,
                                         std::shared_ptr<const ArrowLibrary> library);
  static std::unique_ptr<TableFile> of(TableInMemory table);
  virtual ~TableFile() = default;

  [[nodiscard]] const FileBytes& bytes() const { return *bytes_; }
  [[nodiscard]] virtual const char* format_name() const = 0;
  [[nodiscard]] const std::vector<CellType>& columns() const { return columns_; }
  [[nodiscard]] const std::vector<RowGroup>& row_groups() const { return row_groups_; }

  // What the `datasets` package has put into the schema's metadata: JSON, or nothing.
  [[nodiscard]] const std::string& hugging_face_info() const { return hugging_face_info_; }

  // Of the file's own description of its rows. A copy of the file has the same.
  [[nodiscard]] std::uint64_t content_hash() const { return content_hash_; }

  // How much of the file read() would need.
  [[nodiscard]] virtual std::uint64_t stored_bytes(std::size_t row_group,
                                                   const ColumnNames& columns) const = 0;

  // The result may have further columns.
  [[nodiscard]] std::shared_ptr<const DecodedRows> read(std::size_t row_group,
                                                        const ColumnNames& columns,
                                                        const ReadOptions& options) const;

 protected:
  explicit TableFile(std::unique_ptr<FileBytes> bytes) : bytes_(std::move(bytes)) {}

  // These two throw std::invalid_argument for a damaged file.
  virtual void read_description() = 0;
  [[nodiscard]] virtual std::shared_ptr<const DecodedRows> decode(
      std::size_t row_group, const ColumnNames& columns, const ReadOptions& options) const = 0;

  void set_schema(const ArrowSchema& schema);

  std::vector<RowGroup> row_groups_;
  std::uint64_t content_hash_ = 0;

 private:
  std::unique_ptr<FileBytes> bytes_;
  std::vector<CellType> columns_;
  std::string hugging_face_info_;
};

// Whether a file that starts with these 8 bytes is Parquet, or Arrow's file format. A stream has
// no such mark, so it is known by its name.
[[nodiscard]] bool starts_as_arrow_table(ByteSpan start);

}  // namespace headrace
