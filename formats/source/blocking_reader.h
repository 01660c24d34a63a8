#pragma once

// Reading a source with no order to follow, and so with no read-ahead.

#include <cstddef>
#include <cstdint>
#include <functional>
#include <span>
#include <vector>

#include "formats/source/source.h"

namespace headrace {

// A GroupRead::allocate for those who have no pool.
[[nodiscard]] std::shared_ptr<void> allocate_blocks(std::size_t bytes);

// Reads one sample at a time, and waits for it. It keeps the last group that it had to read whole,
// so that going through a remote dataset in order needs no cache. Give each thread its own.
class BlockingReader {
 public:
  // `source` must outlive it. `all_fields` are those that any call of read() may ask for.
  BlockingReader(const Source& source, std::vector<std::size_t> all_fields);

  // The row lasts until the next call.
  [[nodiscard]] Row read(std::int64_t sample, FieldList fields);

  // Reads the sample's whole group now, for a caller that will need most of it.
  void hold_group_of(std::int64_t sample);

 private:
  const Source& source_;
  std::vector<std::size_t> all_fields_;
  HeldRow last_sample_;
  SampleGroup last_group_;
  HeldRow last_group_start_;
};

// Calls `measure` with each sample's row, in which `field` is readable, and returns the results in
// the order of `samples`. Unless the source lies in place, the calls come from several threads.
// Errors name the sample.
[[nodiscard]] std::vector<std::int64_t> measure_samples(
    const Source& source, std::span<const std::int64_t> samples, std::size_t field,
    const std::function<std::int64_t(const Row&)>& measure);

// The values of an integer field for these samples.
[[nodiscard]] std::vector<std::int64_t> read_integers(const Source& source,
                                                      std::span<const std::int64_t> samples,
                                                      std::size_t field);

}  // namespace headrace
