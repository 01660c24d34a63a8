#pragma once

#include <atomic>
#include <chrono>
#include <condition_variable>
#include <deque>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <span>
#include <thread>
#include <vector>

#include "formats/file/reader.h"
#include "loader/order/order.h"
#include "loader/schedule/buffer_pool.h"
#include "loader/source/fetcher.h"
#include "loader/source/sample_reader.h"

namespace headrace {

// Brings samples into memory before the workers need them, since the order is known. Its threads
// only wait for the disk, so they are not taken from the workers' pool.
//
// Where the order reads groups through, it fetches whole groups, as far ahead as the budget
// allows; else single samples. Under Io::kMap that is advice to the page cache, given only while
// probes find the file cold. Under Io::kRead the groups go to buffers of its own, and a sample in
// none of them is read by itself. So no worker ever waits for memory, whatever the budget.
//
// It leaves the remote parts of a dataset to a Fetcher.
class ReadAhead {
 public:
  // Fills in `io` and `memory_budget`.
  ReadAhead(Dataset dataset, std::shared_ptr<const Order> order, LoaderOptions& options);
  ~ReadAhead();

  [[nodiscard]] const Order& order() const { return *order_; }
  [[nodiscard]] bool reads_groups() const { return reads_groups_; }
  [[nodiscard]] bool is_remote() const { return fetcher_ != nullptr; }
  [[nodiscard]] std::string describe() const;

  // The workers' next batch is at `cursor`: after a jump, or because they have started one.
  void restart(const Cursor& cursor, int prefetch);
  void step(const Cursor& cursor);

  // A reader for one worker. It must not outlive this.
  [[nodiscard]] std::unique_ptr<SampleReader> make_reader();

  [[nodiscard]] const Reader& source() const { return reader_; }

  // Finds the samples, which stay in memory while the result is held. Adds any wait to `waited`.
  using Held = std::vector<std::shared_ptr<void>>;
  [[nodiscard]] Held fetch(std::span<const std::int64_t> indices, std::span<Row> rows,
                           std::chrono::nanoseconds& waited);

 private:
  using Lock = std::unique_lock<std::mutex>;
  using Place = std::pair<const Part*, std::uint64_t>;
  struct Extent {
    const Part* part = nullptr;
    std::uint64_t offset = 0;
    std::uint64_t size = 0;
  };
  struct Group {
    Extent extent;               // Widened to whole blocks.
    std::uint64_t needed = 0;    // How much of that the file has.
    std::int64_t last_step = 0;  // The latest that is known to need it.
    bool done = false;
    std::shared_ptr<void> memory;  // Null until done, and if the read failed.
  };

  [[nodiscard]] std::shared_ptr<const File> open(const Part& part, Part::Access access) const;
  template <typename Visit>
  void each_extent(const Row& row, const Visit& visit) const;

  void run();
  [[nodiscard]] bool may_look_ahead() const;
  void look_ahead(Lock& lock);
  [[nodiscard]] bool is_cold(const Slice& slice) const;
  [[nodiscard]] std::map<Place, Extent> prepare(const Slice& slice) const;
  bool admit(const Extent& extent);
  void read_group(Lock& lock);

  Dataset dataset_;
  const Reader& reader_;
  std::shared_ptr<const Order> order_;
  std::vector<std::size_t> columns_;
  std::unique_ptr<Fetcher> fetcher_;
  std::uint64_t local_bytes_ = 0;
  bool reads_groups_;
  std::uint64_t budget_ = 0;
  std::int64_t lead_ = 0;  // How many steps to look ahead.
  bool reads_ = false;     // Under Io::kRead.
  std::map<std::pair<const Part*, Part::Access>, std::shared_ptr<const File>> files_;
  std::shared_ptr<BufferPool> pool_ = std::make_shared<BufferPool>(2);
  std::atomic<bool> cold_ = false;

  std::mutex mutex_;  // Guards all below.
  std::condition_variable work_;
  std::condition_variable group_done_;
  bool stopping_ = false;
  bool looking_ = false;
  bool full_ = false;         // Until the next step.
  std::int64_t skip_ = 1;     // Steps between probes, while they find the file warm.
  std::int64_t started_ = 0;  // Steps are counted since the start, across jumps.
  std::int64_t looked_at_ = 0;
  Cursor look_at_;
  std::map<Place, std::shared_ptr<Group>> groups_;
  std::uint64_t held_bytes_ = 0;
  std::deque<std::shared_ptr<Group>> unread_;
  std::vector<std::thread> threads_;
};

}  // namespace headrace
