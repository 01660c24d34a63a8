// Sources that are no .hr file, under a real loader.

#include "formats/source/source.h"

#include <pthread.h>

#include <algorithm>
#include <atomic>
#include <chrono>
#include <cstdlib>
#include <functional>
#include <memory>
#include <mutex>
#include <thread>

#include "base/interrupt.h"
#include "formats/file/dataset_access.h"
#include "headrace/transforms.h"
#include "loader/source/read_ahead.h"
#include "support/datasets.h"

namespace headrace {
namespace {

constexpr std::int64_t kSamples = 200;
constexpr std::int64_t kGroupSamples = 10;
constexpr std::size_t kGroupBytes = 4096;

// How both sources hold a sample.
struct PlainSample {
  std::uint8_t pixels[4 * 6];
  std::int64_t label;
  std::uint8_t slack[kPixelSlack];
};

const Schema kPlainSchema = {Field::image("image", 4, 6, 1), Field::label("label")};

PlainSample plain_sample(std::int64_t i) {
  PlainSample sample{.label = i};
  std::ranges::copy(bytes_in(noise({4, 6, 1}, i)), sample.pixels);
  return sample;
}

// The same samples in a .hr file.
const Dataset& plain_file() {
  static const TempDir kDir;
  static const Dataset kDataset =
      write_dataset(kDir / "a.hr", kPlainSchema, kSamples,
                    [](std::int64_t i) { return Sample{noise({4, 6, 1}, i), i}; });
  return kDataset;
}

Row row_of(const PlainSample* group, std::int64_t row) {
  return {.group = reinterpret_cast<const std::uint8_t*>(group),
          .row = static_cast<std::uint64_t>(row)};
}

// All that a source needs, apart from a way to bring samples into memory.
class PlainSource : public Source {
 public:
  [[nodiscard]] const std::filesystem::path& path() const override { return path_; }
  [[nodiscard]] std::int64_t size() const override { return kSamples; }
  [[nodiscard]] const Schema& schema() const override { return kPlainSchema; }
  [[nodiscard]] const FieldStats& stats(std::size_t field) const override { return stats_[field]; }
  [[nodiscard]] std::uint64_t content_hash() const override { return 1; }

  [[nodiscard]] StoredImage image(const Row& row, std::size_t /*field*/,
                                  Scratch& /*scratch*/) const override {
    return {{ImageFormat::kRaw, 4, 6}, Pixels::dense(sample_in(row).pixels, 1, 4, 6)};
  }

  [[nodiscard]] StoredArray array(const Row& row, std::size_t /*field*/,
                                  Scratch& /*scratch*/) const override {
    return {{}, {reinterpret_cast<const std::uint8_t*>(&sample_in(row).label), 8}};
  }

 protected:
  static const PlainSample& sample_in(const Row& row) {
    return reinterpret_cast<const PlainSample*>(row.group)[row.row];
  }

  static SampleGroup group_with(std::int64_t sample, Residence residence) {
    return {sample - sample % kGroupSamples, kGroupSamples, kGroupBytes, residence};
  }

 private:
  std::filesystem::path path_ = "plain";
  FieldStats stats_[2] = {{.min_shape = {4, 6, 1}, .max_shape = {4, 6, 1}}, {}};
};

class MemorySource final : public PlainSource {
 public:
  MemorySource() {
    for (std::int64_t i = 0; i < kSamples; ++i) samples_.push_back(plain_sample(i));
  }

  [[nodiscard]] Footprint footprint() const override {
    return {.in_place_bytes = kSamples * sizeof(PlainSample)};
  }

  [[nodiscard]] SampleGroup group_of(std::int64_t sample) const override {
    return group_with(sample, Residence::kInPlace);
  }

  void locate(std::span<const std::int64_t> samples, FieldList /*fields*/,
              std::span<Row> rows) const override {
    for (std::size_t i = 0; i < samples.size(); ++i) rows[i] = row_of(samples_.data(), samples[i]);
  }

 private:
  std::vector<PlainSample> samples_;
};

// Its samples can be had only by whole groups, as Parquet's or a bucket's.
class WholeGroupSource final : public PlainSource {
 public:
  // `before_read` is given the number of each group that is read. It may wait or throw.
  explicit WholeGroupSource(Residence residence,
                            std::function<void(std::int64_t)> before_read = nullptr)
      : residence_(residence), before_read_(std::move(before_read)) {}

  [[nodiscard]] Footprint footprint() const override {
    constexpr std::uint64_t kBytes = kSamples / kGroupSamples * kGroupBytes;
    if (residence_ == Residence::kRemote) return {.remote_bytes = kBytes};
    return {.buffered_bytes = kBytes};
  }

  [[nodiscard]] SampleGroup group_of(std::int64_t sample) const override {
    return group_with(sample, residence_);
  }

  [[nodiscard]] HeldRow read_group(const SampleGroup& group, const GroupRead& read) const override {
    if (before_read_) before_read_(group.first / kGroupSamples);
    const std::shared_ptr<void> buffer = read.allocate(group.bytes);
    auto* samples = static_cast<PlainSample*>(buffer.get());
    for (std::int64_t i = 0; i < group.count; ++i) samples[i] = plain_sample(group.first + i);

    const std::scoped_lock lock(mutex_);
    ++reads_;
    std::erase_if(buffers_, [](const std::weak_ptr<void>& each) { return each.expired(); });
    buffers_.push_back(buffer);
    max_groups_in_memory_ = std::max(max_groups_in_memory_, buffers_.size());
    return {row_of(samples, 0), buffer};
  }

  [[nodiscard]] HeldRow copy_sample(const HeldRow& sample, FieldList /*fields*/) const override {
    const auto copy = std::make_shared<PlainSample>(sample_in(sample.row));
    return {row_of(copy.get(), 0), copy};
  }

  [[nodiscard]] int reads() const {
    const std::scoped_lock lock(mutex_);
    return reads_;
  }

  [[nodiscard]] std::size_t max_groups_in_memory() const {
    const std::scoped_lock lock(mutex_);
    return max_groups_in_memory_;
  }

 private:
  Residence residence_;
  std::function<void(std::int64_t)> before_read_;

  mutable std::mutex mutex_;  // Guards all below.
  mutable int reads_ = 0;
  mutable std::vector<std::weak_ptr<void>> buffers_;
  mutable std::size_t max_groups_in_memory_ = 0;
};

Dataset whole_groups(Residence residence, std::function<void(std::int64_t)> before_read = nullptr) {
  return DatasetAccess::make(std::make_shared<WholeGroupSource>(residence, std::move(before_read)));
}

// Waits as a read from the network does.
void stall_until(const std::function<bool()>& condition) {
  while (!condition()) {
    Interruptible::check();
    std::this_thread::sleep_for(std::chrono::milliseconds(1));
  }
}

Bytes two_epochs(const Dataset& dataset, const LoaderOptions& options) {
  Loader loader(dataset, options, {RandomHorizontalFlip()});
  Bytes contents = contents_of(loader);
  const Bytes second = contents_of(loader);
  contents.insert(contents.end(), second.begin(), second.end());
  return contents;
}

TEST(Source, AnyKindGivesTheBatchesAndSamplesOfAFile) {
  const Dataset datasets[] = {DatasetAccess::make(std::make_shared<MemorySource>()),
                              whole_groups(Residence::kBuffered), whole_groups(Residence::kRemote)};
  for (const Dataset& dataset : datasets) {
    for (LoaderOptions options : {LoaderOptions{},
                                  {.shuffle = true, .rank = 2, .world_size = 3},
                                  {.balance_classes = true, .io = Io::kRead}}) {
      options.batch_size = 16;
      EXPECT_TRUE(two_epochs(dataset, options) == two_epochs(plain_file(), options));
    }
    EXPECT_EQ(std::get<std::int64_t>(dataset.at(137)[1]), 137);
    EXPECT_EQ(bytes_in(std::get<Array>(dataset.at(137)[0])), bytes_in(noise({4, 6, 1}, 137)));
  }
}

TEST(Source, ABlockShuffleFollowsItsGroupsAndResumes) {
  const Dataset dataset = DatasetAccess::make(std::make_shared<MemorySource>());
  const LoaderOptions options{.batch_size = kGroupSamples, .block_shuffle = true, .streams = 1};
  const Indices order = epoch_of(dataset, options);
  EXPECT_EQ(sorted(order), up_to(kSamples));
  EXPECT_NE(order, up_to(kSamples));
  for (std::int64_t i = 0; i < kSamples; ++i)
    ASSERT_EQ(order[i] / kGroupSamples, order[i - i % kGroupSamples] / kGroupSamples) << i;

  Loader first(dataset, options);
  Loader resumed(dataset, options);
  first.begin();
  resumed.load_state(first.state());
  EXPECT_EQ(epoch_of(resumed), Indices(order.begin() + kGroupSamples, order.end()));
}

TEST(ReadAhead, NoBudgetOrDepthChangesTheBatchesOrIsExceeded) {
  const Dataset in_memory = DatasetAccess::make(std::make_shared<MemorySource>());
  for (std::uint64_t seed = 0; seed < 24; ++seed) {
    Random random(seed);
    const std::int64_t budget_groups = random.below(6);
    const std::int64_t order = random.below(3);
    const LoaderOptions options{.batch_size = 1 + random.below(50),
                                .shuffle = order == 1,
                                .seed = seed,
                                .threads = static_cast<int>(1 + random.below(8)),
                                .prefetch = static_cast<int>(random.below(40)),
                                .block_shuffle = order == 2,
                                .streams = static_cast<int>(1 + random.below(8)),
                                .memory_budget = 1 + budget_groups * std::int64_t{kGroupBytes}};
    const auto source = std::make_shared<WholeGroupSource>(Residence::kBuffered);
    const Bytes expected = two_epochs(in_memory, options);
    ASSERT_TRUE(two_epochs(DatasetAccess::make(source), options) == expected) << seed;
    constexpr std::int64_t kDiskThreads = 4;
    EXPECT_LE(source->max_groups_in_memory(),
              std::max<std::int64_t>(budget_groups, 1) + kDiskThreads)
        << seed;
    if (order != 1) {  // A scattered order warns that it cannot work well.
      LoaderOptions remote_options = options;
      remote_options.streams = 1;
      remote_options.memory_budget = 5 << 20;
      ASSERT_TRUE(two_epochs(whole_groups(Residence::kRemote), remote_options) ==
                  two_epochs(in_memory, remote_options))
          << seed;
    }
  }
}

TEST(ReadAhead, ReadsEachGroupOnceIfAllFit) {
  for (const Residence residence : {Residence::kBuffered, Residence::kRemote}) {
    for (const bool shuffle : {false, true}) {
      const auto source = std::make_shared<WholeGroupSource>(residence);
      two_epochs(DatasetAccess::make(source), {.batch_size = 7, .shuffle = shuffle, .threads = 4});
      EXPECT_EQ(source->reads(), kSamples / kGroupSamples);
    }
  }
}

// The one worker must get past the first batch, or the stall never ends.
TEST(ReadAhead, AStalledGroupHoldsUpNoWorker) {
  std::atomic<int> batches_opened = 0;
  const auto count_batches = [&](std::size_t /*bytes*/) {
    ++batches_opened;
    return std::shared_ptr<void>();
  };
  const Dataset dataset = whole_groups(Residence::kRemote, [&](std::int64_t group) {
    if (group == 0) stall_until([&] { return batches_opened >= 4; });
  });
  EXPECT_EQ(epoch_of(dataset, {.batch_size = kGroupSamples,
                               .threads = 1,
                               .prefetch = 4,
                               .fields = {"label"},
                               .allocate = count_batches}),
            up_to(kSamples));
}

TEST(ReadAhead, WaitingForAGroupCountsAsReading) {
  constexpr std::chrono::milliseconds kWait{20};
  std::atomic<int> batches_opened = 0;
  const Dataset dataset = whole_groups(Residence::kRemote, [&](std::int64_t group) {
    if (group != 0) return;
    stall_until([&] { return batches_opened >= 2; });  // So the first batch is waiting.
    std::this_thread::sleep_for(kWait);
  });
  const auto count_batches = [&](std::size_t /*bytes*/) {
    ++batches_opened;
    return std::shared_ptr<void>();
  };
  Loader loader(dataset,
                {.threads = 1, .prefetch = 2, .fields = {"label"}, .allocate = count_batches});
  loader.begin();
  EXPECT_GE(loader.stats().read_seconds, std::chrono::duration<double>(kWait).count() / 2);
}

TEST(ReadAhead, ADamagedGroupIsNamedOrSkippedAlikeOnEveryRun) {
  const Dataset dataset = whole_groups(Residence::kRemote, [](std::int64_t group) {
    if (group == 3) throw FormatError("its group is bad");
  });
  EXPECT_THAT([&] { epoch_of(dataset, {.batch_size = 16, .threads = 4}); },
              fails_with<FormatError>("plain: sample 30: its group is bad"));
  const auto skipping = [&](int threads) {
    return epoch_of(dataset, {.batch_size = 16, .threads = threads, .skip_bad_samples = true});
  };
  const Indices samples = skipping(1);
  EXPECT_EQ(std::ssize(samples), kSamples);
  EXPECT_THAT(samples,
              testing::Not(testing::Contains(testing::AllOf(testing::Ge(30), testing::Lt(40)))));
  EXPECT_EQ(skipping(6), samples);
}

TEST(ReadAhead, JumpsWithReadsUnderWayLoseNothing) {
  const Dataset dataset = whole_groups(Residence::kBuffered, [](std::int64_t group) {
    std::this_thread::sleep_for(std::chrono::microseconds(50 * (group % 5)));
  });
  const LoaderOptions options{
      .batch_size = 30, .shuffle = true, .threads = 4, .memory_budget = 8 * kGroupBytes};
  Loader loader(dataset, options);
  Loader expected(plain_file(), options);
  for (std::int64_t epoch = 0; epoch < 20; ++epoch) {
    loader.set_epoch(epoch % 3);
    expected.set_epoch(epoch % 3);
    ASSERT_EQ(bytes_in((*loader.begin())["image"]), bytes_in((*expected.begin())["image"]));
  }
}

TEST(ReadAhead, TheProcessMayExitWhileAReadStalls) {
  GTEST_FLAG_SET(death_test_style, "threadsafe");
  const auto exit_while_stalled = [] {
    static std::atomic<int> stalled_reads = 0;
    const Dataset dataset = whole_groups(Residence::kRemote, [](std::int64_t /*group*/) {
      const std::shared_ptr<void> on_leaving(nullptr, [](void*) { --stalled_reads; });
      ++stalled_reads;
      stall_until([] { return false; });
    });
    Loader loader(dataset, {.batch_size = 30});
    loader.begin_epoch();
    stall_until([] { return stalled_reads > 0; });
    // This stands for a static object that reads use. It goes after our threads have paused.
    std::atexit([] { _exit(stalled_reads == 0 ? 42 : 1); });
    std::exit(0);  // NOLINT(concurrency-mt-unsafe)
  };
  EXPECT_EXIT(exit_while_stalled(), testing::ExitedWithCode(42), "");
}

TEST(ReadAhead, AnExitMayJoinAThreadThatWaitsForARemoteBatch) {
  GTEST_FLAG_SET(death_test_style, "threadsafe");
  const auto exit_while_a_thread_loads = [] {
    static std::atomic<bool> has_begun_to_read = false;
    static std::atomic<bool> is_exiting = false;
    static std::atomic<std::int64_t> samples = 0;
    const Dataset dataset = whole_groups(Residence::kRemote, [](std::int64_t /*group*/) {
      has_begun_to_read = true;
      stall_until([] { return is_exiting.load(); });
    });
    static const std::int64_t kExpected = dataset.size();
    static std::thread loading([dataset] {
      for (const Batch& batch : Loader(dataset, {.batch_size = 30})) samples += batch.size();
    });
    stall_until([] { return has_begun_to_read.load(); });
    std::atexit([] {
      is_exiting = true;
      loading.join();
      _exit(samples == kExpected ? 42 : 1);
    });
    alarm(60);
    std::exit(0);  // NOLINT(concurrency-mt-unsafe)
  };
  EXPECT_EXIT(exit_while_a_thread_loads(), testing::ExitedWithCode(42), "");
}

#ifdef __GLIBC__
// While it lives, no new thread can get its stack.
class NoNewThreads {
 public:
  NoNewThreads() {
    pthread_getattr_default_np(&before_);
    pthread_attr_t attributes;
    pthread_attr_init(&attributes);
    pthread_attr_setstacksize(&attributes, std::size_t{1} << 60);
    pthread_setattr_default_np(&attributes);
    pthread_attr_destroy(&attributes);
  }
  NoNewThreads(const NoNewThreads&) = delete;
  NoNewThreads& operator=(const NoNewThreads&) = delete;
  ~NoNewThreads() {
    pthread_setattr_default_np(&before_);
    pthread_attr_destroy(&before_);
  }

 private:
  pthread_attr_t before_{};
};

TEST(ReadAhead, WithNoThreadTheWorkerReadsTheGroupItself) {
  std::thread::id reading_thread;
  const Dataset dataset = whole_groups(Residence::kRemote, [&](std::int64_t /*group*/) {
    reading_thread = std::this_thread::get_id();
  });
  LoaderOptions options{.batch_size = 2, .threads = 1, .fields = {"label"}};
  const auto order = std::make_shared<const Order>(dataset, options);
  int arrivals = 0;
  ReadAhead read_ahead(dataset, order, options, [&] { ++arrivals; });
  const NoNewThreads no_new_threads;
  read_ahead.restart({}, 1);
  read_ahead.step(order->after({}));

  const std::unique_ptr<SampleReader> reader = read_ahead.make_reader();
  const std::int64_t samples[] = {5, 155};
  std::chrono::nanoseconds read_time{};
  ASSERT_FALSE(reader->try_open(samples, read_time));
  ASSERT_EQ(arrivals, 1);
  ASSERT_TRUE(reader->try_open(samples, read_time));
  Scratch scratch;
  EXPECT_EQ(reader->array(1, 1, scratch).elements[0], 155);
  EXPECT_EQ(reading_thread, std::this_thread::get_id());
}
#endif

}  // namespace
}  // namespace headrace
