// The loop on a device that runs behind the host.

#include <ATen/Context.h>
#include <ATen/ops/ones.h>

#include <cmath>
#include <map>
#include <memory>
#include <vector>

#include "headrace/trainer/checkpoints.h"
#include "headrace/trainer/loop.h"
#include "headrace/writer.h"
#include "support/support.h"
#include "trainer/simulated_device.h"

namespace headrace::trainer {
namespace {

constexpr int kNeverCatchesUp = 1'000'000;

class Recorder : public Tracker {
 public:
  void start(const std::string&, std::int64_t, std::int64_t) override { (void)new_waits(); }

  // A step's logging and saving come after this call, so their waits count for the next step.
  void progress(std::int64_t step) override {
    if (new_waits() > 0) steps_after_a_wait.push_back(step);
  }

  void scalars(std::int64_t, const Scalars& values) override {
    for (const auto& [name, value] : values) logged[name].push_back(value);
  }

  std::vector<std::int64_t> steps_after_a_wait;
  std::map<std::string, std::vector<double>> logged;

 private:
  int new_waits() { return simulated::waits() - std::exchange(seen_waits_, simulated::waits()); }

  int seen_waits_ = 0;
};

class OnADevice : public testing::Test {
 protected:
  void SetUp() override {
    if (at::hasCUDA()) GTEST_SKIP() << "LibTorch would pin memory for the real GPU";
    simulated::restart(kNeverCatchesUp);
    Writer writer(dir_ / "points.hr",
                  {Field::array("image", DType::kFloat32, {2}), Field::label("label")});
    for (std::int64_t i = 0; i < 30; ++i) {
      const std::vector<float> point = {std::sin(i * 1.F), std::cos(i * 1.F)};
      writer.add({Array::copy_of(DType::kFloat32, {2}, point.data()), i % 3});
    }
    writer.finish();
  }

  // An epoch is four steps, and its last batch is short.
  [[nodiscard]] std::unique_ptr<Batches> batches() const {
    return batches_of(Loader(dir_ / "points.hr", {.batch_size = 8, .shuffle = true}));
  }

  static Model model_on(at::Device device) {
    at::manual_seed(0);
    Model model = make_model({.input = {2}, .outputs = 3, .mlp = {.hidden = {5}, .gelu = true}});
    model.to(device);
    return model;
  }

  // Twelve steps, with a log entry after every fifth and after the last.
  [[nodiscard]] Recorder run(at::Device device, TrainOptions options,
                             const Loss& loss = cross_entropy()) const {
    const auto recorder = std::make_shared<Recorder>();
    options.steps = 12;
    options.log_every = {5};
    options.schedule = {{.curve = Piece::Curve::kCosine}};
    options.trackers = {recorder};
    train(model_on(device), loss, *batches(), options);
    return *recorder;
  }

  TempDir dir_;
};

std::vector<TrainOptions> kinds_of_step() {
  using enum OptimizerOptions::Kind;
  return {
      {.optimizer = {.lr = 0.5, .momentum = 0.9}},
      {.optimizer = {.kind = kSgdw, .lr = 0.5, .weight_decay = 0.01}, .step = {.loss_scale = 64}},
      {.optimizer = {.kind = kAdamw, .lr = 0.1},
       .step = {.microbatch = 3, .clip_norm = 0.1, .loss_scale = 64}}};
}

TEST_F(OnADevice, TheLoopWaitsOnlyToLog) {
  for (const TrainOptions& options : kinds_of_step()) {
    EXPECT_THAT(run(simulated::kDevice, options).steps_after_a_wait, testing::ElementsAre(6, 11));
  }
}

TEST_F(OnADevice, EveryKindOfWaitIsCounted) {
  const std::vector<std::function<void(const at::Tensor&)>> ways_to_wait = {
      [](const at::Tensor& output) { (void)output.sum().item<float>(); },
      [](const at::Tensor& output) { (void)output.cpu(); },
      [](const at::Tensor& output) { (void)output.nonzero(); },
      [](const at::Tensor&) { (void)at::ones({1}).to(simulated::kDevice, /*non_blocking=*/true); }};
  for (const auto& wait : ways_to_wait) {
    const Loss waiting_loss = [&](const at::Tensor& output, const at::Tensor& target) {
      wait(output);
      return cross_entropy()(output, target);
    };
    EXPECT_EQ(run(simulated::kDevice, {}, waiting_loss).steps_after_a_wait.size(), 12);
  }
}

TEST_F(OnADevice, TheLogIsTheCpusHoweverFarTheDeviceLags) {
  for (const TrainOptions& options : kinds_of_step()) {
    Recorder expected = run(at::kCPU, options);
    for (const int lag : {0, 7, kNeverCatchesUp}) {
      simulated::restart(lag);
      Recorder found = run(simulated::kDevice, options);
      for (const char* name : {"loss", "grad_norm"}) {
        ASSERT_EQ(found.logged[name].size(), 3);
        EXPECT_THAT(found.logged[name],
                    testing::Pointwise(testing::DoubleNear(1e-5), expected.logged[name]))
            << name << " with a lag of " << lag;
      }
    }
  }
}

TEST_F(OnADevice, PhasesTakeTheTimeBetweenTheirEvents) {
  Recorder found = run(simulated::kDevice, {.step = {.microbatch = 5}});
  const double between_events = simulated::kMillisecondsBetweenEvents;
  EXPECT_THAT(found.logged["time/optimizer_ms"], testing::Each(testing::DoubleEq(between_events)));
  // Each step has two microbatches.
  EXPECT_THAT(found.logged["time/forward_ms"],
              testing::Each(testing::DoubleEq(2 * between_events)));
  EXPECT_EQ(found.logged["time/forward_ms"].size(), 3);
}

TEST_F(OnADevice, ALossThatIsNotFiniteIsFoundLateButNamedAndNeverSaved) {
  int step = 0;
  const Loss loss = [&](const at::Tensor& output, const at::Tensor& target) {
    return cross_entropy()(output, target).add(++step == 7 ? INFINITY : 0);
  };
  const TrainOptions options{.checkpoint_every = {3}, .dir = dir_ / "run"};
  EXPECT_THAT([&] { (void)run(simulated::kDevice, options, loss); },
              fails_with<Error>("step 7: the loss is infinite"));
  EXPECT_EQ(step, 9);
  EXPECT_EQ(load_weights(dir_ / "run").metadata["step"], "6");
}

TEST_F(OnADevice, AStepOfYourOwnWaitsOnlyIfItIsAskedForTheNorm) {
  TrainingStep step(model_on(simulated::kDevice), cross_entropy(), {}, {.clip_norm = 1});
  const Example batch = batches()->next();
  simulated::restart(kNeverCatchesUp);
  EXPECT_EQ(step(batch).times.total(), 0);
  EXPECT_EQ(simulated::waits(), 0);
  EXPECT_GT(step(batch, 1, /*want_norm=*/true).times.total(), 0);
  EXPECT_GT(simulated::waits(), 0);
}

TEST_F(OnADevice, AnEvaluationWaitsOnlyAtItsEnd) {
  const Model model = model_on(simulated::kDevice);
  simulated::restart(kNeverCatchesUp);
  std::vector<int> waits;
  const auto note_waits = [&](const at::Tensor&) {
    waits.push_back(simulated::waits());
    return true;
  };
  const Evaluation found =
      evaluate(model, cross_entropy(), *batches(), /*classify=*/true, DType::kFloat32, note_waits);
  const Evaluation expected =
      evaluate(model_on(at::kCPU), cross_entropy(), *batches(), /*classify=*/true);
  EXPECT_THAT(waits, testing::ElementsAre(0, 0, 0, 0));
  EXPECT_NEAR(found.loss, expected.loss, 1e-6);
  EXPECT_EQ(found.class_hits, expected.class_hits);
  EXPECT_THAT(found.class_samples, testing::ElementsAre(10, 10, 10));
}

}  // namespace
}  // namespace headrace::trainer
