#pragma once

#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "formats/reader.h"
#include "headrace/loader.h"
#include "loader/buffer_pool.h"
#include "loader/order.h"
#include "transforms/pipeline.h"

namespace headrace {

// A batch in the making.
struct Draft {
  Slice slice;
  Batch batch;

  // For each column whose shape varies, its samples until they are all known.
  std::vector<std::vector<Array>> ragged;
};

// Turns positions into batches. Threads may share one, and fill different parts of one draft.
class BatchMaker {
 public:
  static constexpr std::int64_t kLongestRun = 256;

  // Throws ArgumentError if a field is unknown or its pipeline cannot work.
  BatchMaker(Dataset dataset, const LoaderOptions& options, const Transforms& transforms);

  // How many batches to make ahead: the option, or a choice by their size.
  [[nodiscard]] int prefetch() const { return prefetch_; }
  [[nodiscard]] std::int64_t full_batch() const { return full_batch_; }

  [[nodiscard]] Draft start(Slice slice) const;

  // Loads at most kLongestRun samples, from `first` up to `last`. An error names the sample.
  void fill(Draft& draft, std::int64_t first, std::int64_t last) const;

  void finish(Draft& draft) const;

  [[nodiscard]] std::string describe() const;

 private:
  struct Source {
    std::size_t column;
    const Field* field;
    Pipeline pipeline;
    Shape shape;  // Of one sample in the batch.
    std::size_t bytes = 0;

    bool ragged = false;
    std::shared_ptr<BufferPool> pool;
  };
  struct Workspace;

  [[nodiscard]] Source plan(const std::string& name, const std::vector<Op>& ops, int threads) const;
  void load(Draft& draft, std::int64_t first, std::span<const std::int64_t> indices) const;
  void load_ragged(const Source& source, std::span<const Row> rows, Array* out,
                   Workspace& workspace) const;
  void load_numbers(const Source& source, std::span<const Row> rows, std::uint8_t* out,
                    Workspace& workspace) const;
  void load_images(const Source& source, std::span<const Row> rows, std::uint8_t* out,
                   const Slice& slice, std::int64_t first, Workspace& workspace) const;

  Dataset dataset_;
  const Reader& reader_;
  bool fast_decode_;
  std::int64_t full_batch_;
  int prefetch_;
  std::vector<Source> sources_;
  std::shared_ptr<BufferPool> index_pool_;
};

}  // namespace headrace
