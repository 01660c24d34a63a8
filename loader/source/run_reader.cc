#include "loader/source/run_reader.h"

#include <algorithm>
#include <chrono>
#include <tuple>
#include <utility>
#include <vector>

#include "base/timed.h"

namespace headrace {
namespace {

// Its vectors keep their memory, so a run that lies in place costs no allocation and no lock.
class RunReader final : public SampleReader {
 public:
  RunReader(const Source& source, FieldList fields, GroupFetcher& fetcher,
            const std::atomic<bool>& is_cold)
      : source_(source), fields_(fields), fetcher_(fetcher), is_cold_(is_cold) {}

  bool try_open(std::span<const std::int64_t> samples,
                std::chrono::nanoseconds& read_time) override {
    close();
    if (locate(samples, read_time)) return true;
    const Timed timed(read_time);
    run_samples_.assign(samples.begin(), samples.end());
    hold_located_rows(run_rows_);
    has_acquired_run_ = fetcher_.try_acquire(samples, run_rows_);
    if (!has_acquired_run_) {
      close();
      return false;
    }
    use_rows(run_rows_);
    return true;
  }

  void open(std::span<const std::int64_t> samples, std::chrono::nanoseconds& read_time) override {
    if (locate(samples, read_time)) return;
    const Timed timed(read_time);
    hold_located_rows(other_rows_);
    // A run that is made one sample at a time must not fetch each sample again.
    for (std::size_t i = 0; i < samples.size(); ++i) {
      const auto in_run = std::ranges::find(run_samples_, samples[i]);
      if (in_run != run_samples_.end() && !rows_[i].is_resident())
        other_rows_[i] = run_rows_[in_run - run_samples_.begin()];
    }
    fetcher_.acquire(samples, other_rows_);
    use_rows(other_rows_);
  }

  void close() override {
    run_samples_.clear();
    run_rows_.clear();
    other_rows_.clear();
    if (std::exchange(has_acquired_run_, false)) fetcher_.end_run();
  }

  std::size_t dense_values(std::size_t field,
                           std::span<const std::uint8_t*> addresses) const override {
    return source_.dense_values(std::span(rows_).first(addresses.size()), field, addresses);
  }

  StoredImage image(std::size_t sample, std::size_t field, Scratch& scratch) const override {
    return source_.image(rows_[sample], field, scratch);
  }

  StoredArray array(std::size_t sample, std::size_t field, Scratch& scratch) const override {
    return source_.array(rows_[sample], field, scratch);
  }

 private:
  // Returns whether all samples lie in place.
  bool locate(std::span<const std::int64_t> samples, std::chrono::nanoseconds& read_time) {
    rows_.assign(samples.size(), Row());
    if (is_cold_.load(std::memory_order_relaxed)) {
      const Timed timed(read_time);
      source_.locate(samples, fields_, rows_);
      touch_dense_values();
    } else {
      source_.locate(samples, fields_, rows_);
    }
    return std::ranges::all_of(rows_, &Row::is_resident);
  }

  // Takes the page faults now, which would otherwise count as the transforms' time.
  void touch_dense_values() const {
    for (const Row& row : rows_) {
      if (!row.is_resident()) continue;
      for (const std::size_t field : fields_) {
        const std::uint8_t* address = nullptr;
        if (source_.dense_values({&row, 1}, field, {&address, 1}) == 0) continue;
        std::ignore = std::uint8_t{*static_cast<const volatile std::uint8_t*>(address)};
      }
    }
  }

  void hold_located_rows(std::vector<HeldRow>& held) const {
    held.clear();
    for (const Row& row : rows_) held.push_back({row, nullptr});
  }

  void use_rows(const std::vector<HeldRow>& held) {
    std::ranges::transform(held, rows_.begin(), &HeldRow::row);
  }

  const Source& source_;
  const FieldList fields_;
  GroupFetcher& fetcher_;
  const std::atomic<bool>& is_cold_;

  std::vector<Row> rows_;  // Of the samples that were opened last.

  // What keeps those rows in memory, unless they lie in place: from try_open(), and from open().
  std::vector<std::int64_t> run_samples_;
  std::vector<HeldRow> run_rows_;
  std::vector<HeldRow> other_rows_;
  bool has_acquired_run_ = false;
};

}  // namespace

std::unique_ptr<SampleReader> make_run_reader(const Source& source, FieldList fields,
                                              GroupFetcher& fetcher,
                                              const std::atomic<bool>& is_cold) {
  return std::make_unique<RunReader>(source, fields, fetcher, is_cold);
}

}  // namespace headrace
