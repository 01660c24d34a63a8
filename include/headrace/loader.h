#pragma once

#include <cstdint>
#include <functional>
#include <iterator>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "headrace/batch.h"
#include "headrace/dataset.h"
#include "headrace/op.h"

namespace headrace {

struct LoaderOptions {
  std::int64_t batch_size = 1;

  // A new order each epoch.
  bool shuffle = false;

  // Fixes the order and every random op, at any number of threads.
  std::uint64_t seed = 0;

  // Leave out an epoch's last batch if it is short.
  bool drop_last = false;

  // 0: the cores that this process may use.
  int threads = 0;

  // How many batches are made ahead. 0 chooses by their size.
  int prefetch = 0;

  // The fields to load, in this order. Empty: all, as stored.
  std::vector<std::string> fields;

  // Let a resize decode a JPEG at 1/2, 1/4 or 1/8 scale where the source is much larger than the
  // output. The pixels then differ from Pillow's; docs/photographs.md says by how much.
  bool fast_decode = false;
};

// The iterator of a range-for over a loader: `Source::next()` until it gives nothing.
template <typename Source, typename Item>
class EpochIterator {
 public:
  using value_type = Item;
  using difference_type = std::ptrdiff_t;

  explicit EpochIterator(Source& source) : source_(&source), item_(source.next()) {}

  Item& operator*() const { return *item_; }  // NOLINT(bugprone-unchecked-optional-access)
  Item* operator->() const { return &**this; }
  EpochIterator& operator++() {
    item_.reset();  // First, so that its memory can hold the next batch.
    item_ = source_->next();
    return *this;
  }
  void operator++(int) { ++*this; }
  bool operator==(std::default_sentinel_t) const { return !item_; }

 private:
  Source* source_;
  mutable std::optional<Item> item_;
};

// Makes batches on background threads, ahead of the caller and across the ends of epochs.
// Use it from one thread at a time. Destroying it waits only for the samples in hand.
//
//   for (int epoch = 0; epoch < 10; ++epoch)
//     for (auto& batch : loader) use(batch["image"], batch["label"]);
class Loader {
 public:
  // Throws ArgumentError if an option is out of range or a pipeline cannot work on this dataset.
  Loader(Dataset dataset, const LoaderOptions& options, const Transforms& transforms = {});
  Loader(Loader&&) noexcept;
  Loader& operator=(Loader&&) noexcept;
  ~Loader();

  // Batches in an epoch. Constant time, and it changes nothing.
  [[nodiscard]] std::int64_t size() const;

  // Each loop is one epoch. After a loop that was left early, the next one starts the next epoch.
  EpochIterator<Loader, Batch> begin() {
    begin_epoch();
    return EpochIterator<Loader, Batch>(*this);
  }
  static std::default_sentinel_t end() { return {}; }

  // The two halves of a loop. next() gives nothing from the epoch's end until begin_epoch().
  // It throws a worker's error, with the sample's name, in place of that sample's batch.
  // While it waits, it calls `poll` about every 50 ms; what that throws loses no batch.
  void begin_epoch();
  std::optional<Batch> next(const std::function<void()>& poll = {});

  // The epoch that the next batch belongs to, from 0.
  [[nodiscard]] std::int64_t epoch() const;

  // Makes the next loop this epoch. Only needed to repeat or skip epochs.
  void set_epoch(std::int64_t epoch);

  // Changes the pipelines from the next batch on, as progressive resizing does between epochs.
  // Batches that were made ahead are made again.
  void set_transforms(const Transforms& transforms);

  [[nodiscard]] const Dataset& dataset() const;

  // The options, with each 0 replaced by what was chosen.
  [[nodiscard]] const LoaderOptions& options() const;

  // The fused plan, a line for each field.
  [[nodiscard]] std::string describe() const;

 private:
  class Impl;
  std::unique_ptr<Impl> impl_;
};

}  // namespace headrace
