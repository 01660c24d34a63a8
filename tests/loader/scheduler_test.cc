#include "loader/schedule/scheduler.h"

#include <atomic>
#include <future>
#include <latch>
#include <list>

#include "headrace/random.h"
#include "headrace/transforms.h"
#include "loader/schedule/prefetch_depth.h"
#include "support/datasets.h"

namespace headrace {
namespace {

// Each batch has phases of these lengths, and `work` is called for each item. A batch's `padding`
// is its number.
struct Script {
  std::vector<std::int64_t> phases;
  std::function<void(std::int64_t batch, std::int64_t item)> work = [](auto, auto) {};
  std::function<bool(std::int64_t batch, Run run)> is_resident = [](auto, auto) { return true; };
  BatchSequence::Traits traits{.batch_bytes = 1};
};

class ScriptedBatch final : public PendingBatch {
 public:
  ScriptedBatch(const Script& script, std::int64_t number)
      : script_(script), visits_(script.phases[0]) {
    result_.batch.padding = number;
  }

  [[nodiscard]] std::int64_t sample_count() const override { return script_.phases[0]; }

  bool work_on(Run run, int /*worker*/, StageTimes& /*times*/) override {
    if (!script_.is_resident(result_.batch.padding, run)) return false;
    for (std::int64_t item = run.first; item < run.first + run.count; ++item) {
      ++visits_.at(item);
      script_.work(result_.batch.padding, item);
    }
    return true;
  }

  std::int64_t end_phase(int /*worker*/, StageTimes& /*times*/) override {
    EXPECT_THAT(visits_, testing::Each(1));
    visits_.assign(++phase_ < script_.phases.size() ? script_.phases[phase_] : 0, 0);
    if (visits_.empty()) result_.skipped = {"all phases ran"};
    return std::ssize(visits_);
  }

  FinishedBatch& result() override { return result_; }

 private:
  const Script& script_;
  std::size_t phase_ = 0;
  std::vector<int> visits_;  // Not atomic, so that ThreadSanitizer checks the phases' order.
  FinishedBatch result_;
};

class ScriptedSequence final : public BatchSequence {
 public:
  explicit ScriptedSequence(const Script& script) : script_(script) {}

  [[nodiscard]] Traits traits() const override {
    Traits traits = script_.traits;
    traits.batch_size = script_.phases[0];
    return traits;
  }

  std::unique_ptr<PendingBatch> open_next(bool /*streaming_stores*/) override {
    return std::make_unique<ScriptedBatch>(script_, opened_++);
  }

 private:
  const Script& script_;
  std::int64_t opened_ = 0;
};

void start(Scheduler& scheduler, const Script& script) {
  scheduler.start(std::make_shared<ScriptedSequence>(script));
}

void expect_batches_in_order(Scheduler& scheduler, std::int64_t count) {
  for (std::int64_t number = 0; number < count; ++number) {
    const Scheduler::Result result = scheduler.take({});
    ASSERT_FALSE(result.error);
    ASSERT_EQ(result.finished.batch.padding, number);
    ASSERT_EQ(result.finished.skipped.size(), 1U);
  }
}

TEST(Scheduler, WorksOnEachItemOnceAndKeepsTheOrderThroughRestarts) {
  Random random(16);
  for (const int threads : {1, 2, 3, 8, 64}) {
    std::list<Script> scripts;  // A cancelled batch may still be using an earlier one.
    Scheduler scheduler(threads);
    for (int round = 0; round < 12; ++round) {
      Script& script = scripts.emplace_back();
      script.phases.resize(1 + random.below(3));
      for (std::int64_t& items : script.phases) items = 1 + random.below(round % 2 == 0 ? 4 : 300);
      script.traits.prefetch = static_cast<int>(random.below(4));
      script.traits.may_block = round % 3 == 0;
      start(scheduler, script);
      expect_batches_in_order(scheduler, random.below(30));
      scheduler.cancel();
    }
  }
}

TEST(Scheduler, KeepsAllThreadsBusyWithBatchesOfOneSample) {
  constexpr int kThreads = 64;
  std::latch all_at_work(kThreads);
  // The usual depth is 16 batches of this size, so it has to grow.
  Script script{.phases = {1}, .traits = {.batch_bytes = 1 << 20, .may_block = true}};
  script.work = [&](std::int64_t batch, std::int64_t) {
    if (batch < kThreads) all_at_work.arrive_and_wait();
  };
  Scheduler scheduler(kThreads);
  start(scheduler, script);
  expect_batches_in_order(scheduler, kThreads);
}

TEST(Scheduler, GoesOnWithLaterBatchesWhileARunIsNotResident) {
  std::atomic<bool> has_arrived = false;
  std::promise<void> reached_third_batch;
  Script script{.phases = {1}, .traits = {.batch_bytes = 1, .may_block = true}};
  script.is_resident = [&](std::int64_t batch, headrace::Run) { return batch > 0 || has_arrived; };
  script.work = [&](std::int64_t batch, std::int64_t) {
    if (batch == 2) reached_third_batch.set_value();
  };
  Scheduler scheduler(1);
  start(scheduler, script);
  reached_third_batch.get_future().wait();
  EXPECT_FALSE(scheduler.peek());
  has_arrived = true;
  scheduler.arrival_listener()();
  expect_batches_in_order(scheduler, 4);
}

TEST(Scheduler, MissesNoArrivalThatComesDuringARun) {
  std::function<void()> tell;
  std::atomic<int> attempts = 0;
  Script script{.phases = {40, 7}, .traits = {.batch_bytes = 1, .may_block = true}};
  script.is_resident = [&](std::int64_t, headrace::Run) {
    if (++attempts % 3 != 0) return true;
    tell();
    return false;
  };
  Scheduler scheduler(64);
  tell = scheduler.arrival_listener();
  start(scheduler, script);
  expect_batches_in_order(scheduler, 100);
}

TEST(Scheduler, ReportsTheEarliestItemsErrorInThatBatchsPlace) {
  Script script{.phases = {500}};
  script.work = [](std::int64_t batch, std::int64_t item) {
    if (batch == 3 && item >= 123) throw Error(std::to_string(item));
  };
  Scheduler scheduler(8);
  start(scheduler, script);
  expect_batches_in_order(scheduler, 3);
  EXPECT_THAT([&] { std::rethrow_exception(scheduler.take({}).error); }, fails_with<Error>("123"));
  EXPECT_EQ(scheduler.take({}).finished.batch.padding, 4);
}

TEST(Scheduler, SixtyFourThreadsMakeTheBatchesOfOne) {
  const TempDir dir;
  const Dataset dataset = numbered_dataset(dir / "a.hr", 300);
  const Transforms ops = {RandomCrop({4, 16}, 1), ToTensor(),
                          RandomChoice({MixUp(1.0, 300), CutMix(1.0, 300)})};
  Loader one(dataset, {.batch_size = 16, .shuffle = true, .threads = 1}, ops);
  Loader many(dataset, {.batch_size = 16, .shuffle = true, .threads = 64}, ops);
  EXPECT_EQ(contents_of(many), contents_of(one));
}

TEST(PrefetchDepth, FollowsTheSizesThatWereMadeUnlessItIsGiven) {
  PrefetchDepth depth({.batch_size = 8}, 2);
  EXPECT_EQ(depth.current(), 3);
  depth.note_finished_batch(1 << 10);
  EXPECT_EQ(depth.current(), 64);
  depth.note_finished_batch(100 << 20);
  depth.grow_to(50);
  EXPECT_EQ(depth.current(), 3);

  PrefetchDepth given({.batch_size = 8, .prefetch = 5}, 2);
  given.note_finished_batch(1 << 10);
  EXPECT_EQ(given.max(), 5);
}

}  // namespace
}  // namespace headrace
