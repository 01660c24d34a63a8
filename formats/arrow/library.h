#pragma once

// All that Headrace asks of Apache Arrow: to decode bytes that are in memory already. The results
// come through Arrow's C Data Interface, so the library may be of any version, and need not be
// linked. Python's package uses pyarrow, and all else uses libarrow through libarrow_module.cc.
//
// Files, networks and caches stay on our side. So the library never calls back, never waits, and
// uses none of its own threads.

#include <cstdint>
#include <filesystem>
#include <functional>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "formats/arrow/c_data.h"

namespace headrace {

// Some bytes of a file. What is decoded from them may point into them.
struct FilePiece {
  std::uint64_t offset = 0;
  std::span<const std::uint8_t> bytes;
};

// Rows, as one array of structs. The library has checked the sizes of its buffers, but not the
// offsets and indices in them. Any thread may drop it. The schema of rows has no metadata, since
// each batch would hold a copy of all the names of classes.
struct RecordBatch {
  std::shared_ptr<const ArrowSchema> schema;
  std::shared_ptr<const ArrowArray> array;
};

// Where a row group keeps one of Parquet's own columns. A struct has one for each of its members.
struct ColumnChunk {
  std::string column;  // The table's column that it is part of.
  std::int64_t offset = 0;
  std::int64_t size = 0;
  std::int64_t decoded_size = 0;
};

struct ParquetRowGroup {
  std::int64_t rows = 0;
  std::vector<ColumnChunk> chunks;
};

// A Parquet file whose footer has been parsed. Threads share it.
class ParquetDecoder {
 public:
  virtual ~ParquetDecoder() = default;

  [[nodiscard]] virtual std::shared_ptr<const ArrowSchema> schema() const = 0;
  [[nodiscard]] virtual std::vector<ParquetRowGroup> row_groups() const = 0;

  // `chunks` are places in the row group's list, and each must lie within one of `pieces`.
  [[nodiscard]] virtual std::vector<RecordBatch> decode(int row_group,
                                                        const std::vector<int>& chunks,
                                                        const std::vector<FilePiece>& pieces,
                                                        std::uint64_t file_size,
                                                        std::int64_t max_batch_rows) const = 0;
};

// Threads share it. For bytes that cannot be decoded, it and its decoders throw
// std::invalid_argument, with Arrow's own words.
class ArrowLibrary {
 public:
  virtual ~ArrowLibrary() = default;

  // `tail` is the end of the file, from the start of its footer.
  [[nodiscard]] virtual std::unique_ptr<ParquetDecoder> open_parquet(
      std::span<const std::uint8_t> tail) const = 0;

  // `messages` follow one another from the offset 0, and make an IPC stream: a schema, any
  // dictionaries, and at most one record batch. If there is none, the result has only a schema.
  [[nodiscard]] virtual RecordBatch decode_ipc(const std::vector<FilePiece>& messages) const = 0;
};

// The function that libarrow_module.cc exports. Its number rises when this header changes.
inline constexpr const char* kArrowModuleEntry = "headrace_arrow_library_1";
using ArrowModuleEntry = const ArrowLibrary*();

// Loads the library when it is first needed. Throws Error, which names `place` and says what to
// install, if there is none.
[[nodiscard]] std::shared_ptr<const ArrowLibrary> arrow_library(const std::string& place);

// Replaces how arrow_library() finds the library. Call it before any thread opens a source. `find`
// throws Error if there is none.
void set_arrow_library_finder(std::function<std::shared_ptr<const ArrowLibrary>()> find);

// The module that was built with libarrow, from `program_folder` or else the system's search path.
// Throws Error if it cannot be loaded.
[[nodiscard]] std::shared_ptr<const ArrowLibrary> load_arrow_module(
    const std::filesystem::path& program_folder);

}  // namespace headrace
