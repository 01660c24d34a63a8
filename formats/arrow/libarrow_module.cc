// ArrowLibrary over libarrow and libparquet. Those bring over a hundred further libraries with
// them, so this is a module of its own, which is loaded when the first such file is opened.

#include <arrow/buffer.h>
#include <arrow/c/abi.h>
#include <arrow/c/bridge.h>
#include <arrow/io/interfaces.h>
#include <arrow/io/memory.h>
#include <arrow/ipc/reader.h>
#include <arrow/record_batch.h>
#include <parquet/arrow/reader.h>
#include <parquet/exception.h>
#include <parquet/file_reader.h>
#include <parquet/metadata.h>

#include <algorithm>
#include <cstring>
#include <new>
#include <stdexcept>
#include <utility>

#include "formats/arrow/library.h"

namespace headrace {
namespace {

void check(const arrow::Status& status) {
  if (status.IsOutOfMemory()) throw std::bad_alloc();
  if (!status.ok()) throw std::invalid_argument(status.message());
}

template <typename T>
T checked(arrow::Result<T> result) {
  check(result.status());
  return std::move(result).ValueUnsafe();
}

// An empty struct of the C Data Interface, which is released with its last owner.
template <typename Struct>
std::shared_ptr<Struct> make_exported() {
  return {new Struct{}, [](Struct* exported) {
            if (exported->release != nullptr) exported->release(exported);
            delete exported;
          }};
}

std::shared_ptr<const ArrowSchema> exported(const arrow::Schema& schema) {
  const auto result = make_exported<ArrowSchema>();
  check(arrow::ExportSchema(schema, result.get()));
  return result;
}

RecordBatch exported(const arrow::RecordBatch& batch) {
  check(batch.Validate());
  const auto array = make_exported<ArrowArray>();
  check(arrow::ExportRecordBatch(batch, array.get()));
  return {exported(*batch.schema()->RemoveMetadata()), array};
}

// A file of which only some pieces are known. A read ends with its piece, and copies nothing.
class SparseFile : public arrow::io::RandomAccessFile {
 public:
  SparseFile(std::vector<FilePiece> pieces, std::int64_t size)
      : pieces_(std::move(pieces)), size_(size) {}

  arrow::Status Close() override { return arrow::Status::OK(); }
  [[nodiscard]] bool closed() const override { return false; }
  [[nodiscard]] bool supports_zero_copy() const override { return true; }
  arrow::Result<std::int64_t> GetSize() override { return size_; }
  arrow::Result<std::int64_t> Tell() const override { return position_; }

  arrow::Status Seek(std::int64_t position) override {
    position_ = position;
    return arrow::Status::OK();
  }

  arrow::Result<std::shared_ptr<arrow::Buffer>> Read(std::int64_t size) override {
    const std::span<const std::uint8_t> bytes = take(size);
    return std::make_shared<arrow::Buffer>(bytes.data(), std::ssize(bytes));
  }

  arrow::Result<std::int64_t> Read(std::int64_t size, void* to) override {
    const std::span<const std::uint8_t> bytes = take(size);
    std::ranges::copy(bytes, static_cast<std::uint8_t*>(to));
    return std::ssize(bytes);
  }

 private:
  std::span<const std::uint8_t> take(std::int64_t size) {
    for (const FilePiece& piece : pieces_) {
      const std::uint64_t start = position_ - piece.offset;
      if (start >= piece.bytes.size()) continue;
      const auto count = std::min<std::uint64_t>(size, piece.bytes.size() - start);
      position_ += count;
      return piece.bytes.subspan(start, count);
    }
    return {};
  }

  std::vector<FilePiece> pieces_;
  std::int64_t size_;
  std::int64_t position_ = 0;
};

class LibparquetDecoder : public ParquetDecoder {
 public:
  explicit LibparquetDecoder(std::span<const std::uint8_t> tail) {
    const auto bytes = std::make_shared<arrow::Buffer>(tail.data(), std::ssize(tail));
    metadata_ = parquet::ReadMetaData(std::make_shared<arrow::io::BufferReader>(bytes));
  }

  [[nodiscard]] std::shared_ptr<const ArrowSchema> schema() const override try {
    std::shared_ptr<arrow::Schema> schema;
    check(open({}, 0, 1)->GetSchema(&schema));
    return exported(*schema);
  } catch (const parquet::ParquetException& error) {
    throw std::invalid_argument(error.what());
  }

  [[nodiscard]] std::vector<ParquetRowGroup> row_groups() const override try {
    std::vector<ParquetRowGroup> groups;
    for (int number = 0; number < metadata_->num_row_groups(); ++number) {
      const auto described = metadata_->RowGroup(number);
      ParquetRowGroup& group = groups.emplace_back();
      group.rows = described->num_rows();
      for (int column = 0; column < metadata_->num_columns(); ++column) {
        const auto chunk = described->ColumnChunk(column);
        std::int64_t offset = chunk->data_page_offset();
        if (chunk->has_dictionary_page() && chunk->dictionary_page_offset() > 0)
          offset = std::min(offset, chunk->dictionary_page_offset());
        group.chunks.push_back({metadata_->schema()->GetColumnRoot(column)->name(), offset,
                                chunk->total_compressed_size(), chunk->total_uncompressed_size()});
      }
    }
    return groups;
  } catch (const parquet::ParquetException& error) {
    throw std::invalid_argument(error.what());
  }

  [[nodiscard]] std::vector<RecordBatch> decode(int row_group, const std::vector<int>& chunks,
                                                const std::vector<FilePiece>& pieces,
                                                std::uint64_t file_size,
                                                std::int64_t max_batch_rows) const override try {
    const auto file = open(pieces, file_size, max_batch_rows);
    const auto reader = checked(file->GetRecordBatchReader({row_group}, chunks));
    std::vector<RecordBatch> batches;
    while (const auto batch = checked(reader->Next())) batches.push_back(exported(*batch));
    return batches;
  } catch (const parquet::ParquetException& error) {
    throw std::invalid_argument(error.what());
  }

 private:
  [[nodiscard]] std::unique_ptr<parquet::arrow::FileReader> open(
      const std::vector<FilePiece>& pieces, std::uint64_t file_size,
      std::int64_t max_batch_rows) const {
    parquet::ReaderProperties pages;
    pages.set_page_checksum_verification(true);
    parquet::ArrowReaderProperties batches(/*use_threads=*/false);
    batches.set_pre_buffer(false);
    batches.set_batch_size(max_batch_rows);
    parquet::arrow::FileReaderBuilder builder;
    check(builder.Open(std::make_shared<SparseFile>(pieces, file_size), pages, metadata_));
    return checked(builder.properties(batches)->Build());
  }

  std::shared_ptr<parquet::FileMetaData> metadata_;
};

class Libarrow : public ArrowLibrary {
 public:
  [[nodiscard]] std::unique_ptr<ParquetDecoder> open_parquet(
      std::span<const std::uint8_t> tail) const override try {
    return std::make_unique<LibparquetDecoder>(tail);
  } catch (const parquet::ParquetException& error) {
    throw std::invalid_argument(error.what());
  }

  [[nodiscard]] RecordBatch decode_ipc(const std::vector<FilePiece>& messages) const override {
    const std::int64_t size = messages.back().offset + messages.back().bytes.size();
    auto options = arrow::ipc::IpcReadOptions::Defaults();
    options.use_threads = false;
    const auto reader = checked(arrow::ipc::RecordBatchStreamReader::Open(
        std::make_shared<SparseFile>(messages, size), options));
    const auto batch = checked(reader->Next());
    return batch ? exported(*batch) : RecordBatch{exported(*reader->schema())};
  }
};

}  // namespace
}  // namespace headrace

extern "C" [[gnu::visibility("default")]] const headrace::ArrowLibrary* headrace_arrow_library_1() {
  static const auto* const library = new headrace::Libarrow;  // It outlives static objects.
  return library;
}
