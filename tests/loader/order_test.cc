#include <map>
#include <set>

#include "formats/file/layout.h"
#include "headrace/transforms.h"
#include "loader/order/permutation.h"
#include "loader/order/state.h"
#include "support/datasets.h"

namespace headrace {
namespace {

// With images, tokens of varying length, and labels of which nine in ten are 0.
Dataset mixed_dataset(const std::filesystem::path& path, std::int64_t size) {
  return write_dataset(
      path, {Field::image("image", 2, 16, 1), Field::label("label"), Field::text("text")}, size,
      [](std::int64_t i) {
        return Sample{noise({2, 16}, i), std::int64_t{i % 10 == 9 ? 1 : 0},
                      std::string(Random(i).below(200), 'a')};
      });
}

std::vector<LoaderOptions> every_order(std::int64_t size) {
  return {{},
          {.shuffle = true, .seed = 7},
          {.block_shuffle = true, .streams = 6},
          {.shuffle = true, .indices = split(size, 0.3).train},
          {.weights = std::vector<double>(size, 2), .samples_per_epoch = size + 3},
          {.balance_classes = true},
          {.shuffle = true, .repeats = 3},
          {.shuffle = true, .bucket_by = "text"}};
}

// Loaders in step, as the ranks of one job are.
class Job {
 public:
  // Each sample of a global batch, with its augmented pixels.
  using GlobalBatch = std::vector<std::pair<std::int64_t, Bytes>>;

  Job(const Dataset& dataset, LoaderOptions options, int global_batch, int world_size, int threads,
      const Bytes& state = {}) {
    options.batch_size = global_batch / world_size;
    options.world_size = world_size;
    options.threads = threads;
    options.prefetch = 2;
    for (; options.rank < world_size; ++options.rank) {
      ranks_.emplace_back(dataset, options,
                          Transforms{RandomCrop({2, 16}, 1), RandomHorizontalFlip()});
      if (!state.empty()) ranks_.back().load_state(state);
    }
  }

  GlobalBatch step() {
    std::vector<Batch> batches;
    for (Loader& rank : ranks_) {
      auto batch = rank.next();
      if (!batch) batch = *rank.begin();
      batches.push_back(batch.value());
      EXPECT_EQ(batch->size(), batches[0].size());
      EXPECT_EQ(rank.state(), state());
    }
    GlobalBatch all;
    for (std::int64_t slot = 0; slot < batches[0].size(); ++slot) {
      for (const Batch& batch : batches) {
        const auto pixels = batch["image"].as<std::uint8_t>().subspan(slot * 32, 32);
        if (slot < batch.size() - batch.padding)
          all.emplace_back(batch.indices.as<std::int64_t>()[slot],
                           Bytes(pixels.begin(), pixels.end()));
      }
    }
    return all;
  }

  [[nodiscard]] Bytes state() const { return ranks_[0].state(); }
  [[nodiscard]] std::int64_t steps() const { return ranks_[0].size(); }

 private:
  std::vector<Loader> ranks_;
};

TEST(Order, ResumesAtEveryStepOnAnyRanksAndThreadsWithTheVeryBatches) {
  const TempDir dir;
  Random random(0);
  for (const int size : {1, 5, 13, 24, 131}) {
    const Dataset dataset = mixed_dataset(dir / std::to_string(size), size);
    for (LoaderOptions options : every_order(size)) {
      const int global_batch = size > 100 ? 60 : std::array{4, 5, 6, 12}[random.below(4)];
      const auto any_job = [&](const Bytes& state) {
        int world_size = 0;
        while (world_size == 0 || global_batch % world_size != 0)
          world_size = static_cast<int>(random.below(6));
        return Job(dataset, options, global_batch, world_size,
                   1 + static_cast<int>(random.below(3)), state);
      };
      options.drop_last = size >= 24 && random.below(2) == 0;
      Job unbroken(dataset, options, global_batch, 1, 1);
      Job running = any_job({});
      // Each step is taken both by a job that was just resumed, and by the one resumed before it.
      for (std::int64_t step = 0; step < 2 * unbroken.steps() + 1; ++step) {
        const auto expected = unbroken.step();
        Job resumed = any_job(running.state());
        ASSERT_TRUE(running.step() == expected && resumed.step() == expected)
            << size << " samples, step " << step;
        running = std::move(resumed);
      }
    }
  }
}

TEST(Order, RanksCountEachSampleOnceAndMarkTheirPadding) {
  const TempDir dir;
  for (const int size : {1, 4, 11, 30}) {
    const Dataset dataset = numbered_dataset(dir / std::to_string(size), size);
    for (int world_size = 1; world_size <= 5; ++world_size) {
      Indices labels;
      for (int rank = 0; rank < world_size; ++rank) {
        std::int64_t steps = 0;
        for (const Batch& batch : Loader(dataset, {.batch_size = 3,
                                                   .shuffle = true,
                                                   .rank = rank,
                                                   .world_size = world_size,
                                                   .padding_label = -100})) {
          std::ranges::remove_copy(batch["label"].as<std::int64_t>(), std::back_inserter(labels),
                                   -100);
          ++steps;
        }
        EXPECT_EQ(steps, (size + 3 * world_size - 1) / (3 * world_size));
      }
      EXPECT_EQ(sorted(labels), up_to(size));
    }
  }
}

TEST(Order, ResumesWithAnotherBatchSizeAndSurvivesSetEpoch) {
  const TempDir dir;
  const Dataset dataset = numbered_dataset(dir / "a.hr", 20);
  Loader before(dataset, {.batch_size = 7});
  before.begin();
  Loader after(dataset, {.batch_size = 3});
  after.load_state(before.state());
  after.set_epoch(0);
  EXPECT_EQ(epoch_of(after), (Indices{7, 8, 9, 10, 11, 12, 13, 14, 15, 16, 17, 18, 19}));
  EXPECT_EQ(epoch_of(after), up_to(20));
}

TEST(Order, RefusesAStateThatIsDamagedOrAnothers) {
  const TempDir dir;
  const Dataset dataset = mixed_dataset(dir / "a.hr", 20);
  Loader loader(dataset, {});
  Bytes state = loader.state();
  EXPECT_THAT([&] { Loader(mixed_dataset(dir / "b.hr", 21), {}).load_state(state); },
              fails_with<ArgumentError>("another dataset"));
  EXPECT_THAT([&] { Loader(dataset, {.seed = 1}).load_state(state); },
              fails_with<ArgumentError>("seed 0"));
  const auto orders = every_order(20);
  for (std::size_t i = 1; i < orders.size(); ++i)
    EXPECT_THROW(Loader(dataset, orders[i]).load_state(state), ArgumentError) << i;
  for (std::ptrdiff_t at = 0; at < std::ssize(state); ++at) {
    EXPECT_THROW(loader.load_state({state.begin(), state.begin() + at}), FormatError);
    state[at] ^= 1;
    EXPECT_THROW(loader.load_state(state), FormatError);
    state[at] ^= 1;
  }
}

// Stored states mean these samples and these draws. The values must never change.
TEST(Order, Version1StatesStillLeadToTheSameBatches) {
  const TempDir dir;
  const Dataset dataset = mixed_dataset(dir / "a.hr", 131);
  const Bytes states = file_bytes("tests/golden/states-v1.bin");
  Bytes seen;
  auto state = states.begin();
  for (const LoaderOptions& options : every_order(131)) {
    Job job(dataset, options, 8, 2, 2, {state, state + 56});
    state += 56;
    for (int step = 0; step < 20; ++step) {
      for (const auto& [index, pixels] : job.step()) {
        seen.push_back(index);
        extend(seen, pixels);
      }
    }
  }
  EXPECT_EQ(checksum(seen), 7287430295175676451U);
}

// Each was saved on the last step of epoch 1, with a global batch of 8.
TEST(Order, Version2StatesStillMarkTheEndOfAnEpoch) {
  const TempDir dir;
  const Dataset dataset = mixed_dataset(dir / "a.hr", 131);
  const Bytes states = file_bytes("tests/golden/states-v2.bin");
  auto next_state = states.begin();
  for (LoaderOptions options : every_order(131)) {
    const Bytes state(next_state, next_state + 56);
    next_state += 56;
    options.batch_size = 8;
    Loader unbroken(dataset, options);
    epoch_of(unbroken);
    const Indices second = epoch_of(unbroken);
    EXPECT_EQ(unbroken.state(), state);
    const Indices third = epoch_of(unbroken);

    Loader resumed(dataset, options);
    resumed.load_state(state);
    EXPECT_EQ(epoch_of(resumed), third);

    resumed.load_state(state);
    resumed.set_epoch(1);
    EXPECT_EQ(epoch_of(resumed), Indices{});
    EXPECT_EQ(resumed.state(), state);
    EXPECT_EQ(epoch_of(resumed), third);

    resumed.load_state(as_version_1(state));
    EXPECT_EQ(resumed.epoch(), 2);
    resumed.set_epoch(1);
    EXPECT_EQ(epoch_of(resumed), second);
  }
}

TEST(Order, EveryShuffleOfASmallSetIsAsLikely) {
  std::map<Indices, int> counts;
  for (int seed = 0; seed < 6000; ++seed) {
    const Permutation permutation(5, Random(seed));
    ++counts[{permutation[0], permutation[1], permutation[2], permutation[3], permutation[4]}];
  }
  ASSERT_EQ(counts.size(), 120U);
  double chi_squared = 0;
  for (const auto& [order, count] : counts) chi_squared += (count - 50.0) * (count - 50.0) / 50;
  EXPECT_LT(chi_squared, 173);  // The 99.9th percentile at 119 degrees of freedom.
}

TEST(Order, NeighboursInALargeShuffleAreUnrelated) {
  constexpr int kSize = 50'000;
  const Permutation permutation(kSize, Random(3));
  std::vector<double> cells(400);
  for (int i = 0; i < kSize; i += 2)
    ++cells[permutation[i] % 20 * 20 + permutation[i + 1] * 20 / kSize];
  double chi_squared = 0;
  for (const double count : cells) chi_squared += (count - 62.5) * (count - 62.5) / 62.5;
  EXPECT_LT(chi_squared, 492);  // The same at 399.
}

TEST(Order, FollowsIndicesWeightsClassesAndRepeats) {
  const TempDir dir;
  const Dataset dataset = mixed_dataset(dir / "a.hr", 100);
  EXPECT_EQ(epoch_of(dataset, {.indices = Indices{9, 2, 2, 70}}), (Indices{9, 2, 2, 70}));
  EXPECT_EQ(epoch_of(dataset, {.indices = Indices{}}), Indices{});
  EXPECT_THAT([&] { epoch_of(dataset, {.indices = Indices{0, 100}}); },
              fails_with<ArgumentError>("indices[1] is 100"));

  auto [train, validation] = split(100, 0.2, 1);
  EXPECT_EQ(validation.size(), 20U);
  EXPECT_NE(validation, split(100, 0.2, 2).validation);
  EXPECT_EQ(sorted(epoch_of(dataset, {.block_shuffle = true, .indices = train})), train);
  train.insert(train.end(), validation.begin(), validation.end());
  EXPECT_EQ(sorted(train), up_to(100));

  Indices drawn = epoch_of(dataset, {.batch_size = 500,
                                     .indices = Indices{4, 5, 6},
                                     .weights = {1, 0, 3},
                                     .samples_per_epoch = 4000});
  EXPECT_EQ(std::ranges::count(drawn, 5), 0);
  EXPECT_NEAR(std::ranges::count(drawn, 6), 3000, 100);
  drawn =
      epoch_of(dataset, {.batch_size = 500, .balance_classes = true, .samples_per_epoch = 4000});
  EXPECT_NEAR(std::ranges::count_if(drawn, [](auto i) { return i % 10 == 9; }), 2000, 120);

  drawn = epoch_of(dataset, {.batch_size = 10, .shuffle = true, .repeats = 4});
  EXPECT_EQ(std::set(drawn.begin(), drawn.end()).size(), 25U);
  for (int i = 0; i < 100; ++i) EXPECT_EQ(drawn[i], drawn[i - i % 4]);
}

TEST(Order, BucketsNeedLittlePaddingAndLoseNoSample) {
  const TempDir dir;
  Loader loader(mixed_dataset(dir / "a.hr", 1100),
                {.batch_size = 8, .shuffle = true, .bucket_by = "text"});
  Indices widths;
  for (const Batch& batch : loader) widths.push_back(batch["text"].shape()[1]);
  EXPECT_LT(std::accumulate(widths.begin(), widths.end(), 0.0) / 138,
            110);  // The mean length is 100.
  EXPECT_FALSE(std::is_sorted(widths.begin(), widths.begin() + 64));
  EXPECT_EQ(sorted(epoch_of(loader)), up_to(1100));
}

}  // namespace
}  // namespace headrace
