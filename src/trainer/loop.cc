#include "headrace/trainer/loop.h"

#include <ATen/Context.h>

#include <cerrno>
#include <chrono>
#include <cmath>

#include "base/context.h"
#include "headrace/error.h"
#include "headrace/trainer/checkpoints.h"
#include "trainer/files.h"

namespace headrace::trainer {
namespace {

using Clock = std::chrono::steady_clock;

double seconds_since(Clock::time_point start) {
  return std::chrono::duration<double>(Clock::now() - start).count();
}

File lock_folder(const std::filesystem::path& dir) {
  make_folder(dir);
  try {
    return File::create(dir / ".lock");
  } catch (const FileError& error) {
    if (error.code() != EBUSY) throw;
    throw FileError(
        dir.string() + ": another process is training here; stop it, or use another folder", EBUSY);
  }
}

Histogram histogram_of(const at::Tensor& tensor) {
  const at::Tensor values = tensor.detach().to(at::kCPU, at::kDouble).nan_to_num(0, 0, 0);
  Histogram histogram{values.min().item<double>(), values.max().item<double>(),
                      values.sum().item<double>(), values.square().sum().item<double>()};
  const at::Tensor counts = values.histc(histogram.min < histogram.max ? 32 : 1);
  histogram.counts.assign(counts.data_ptr<double>(), counts.data_ptr<double>() + counts.numel());
  return histogram;
}

// Sums over some steps.
struct Tally {
  std::int64_t steps = 0;
  std::int64_t samples = 0;
  StepTimes times;

  void add(const StepTimes& step, std::int64_t batch_size) {
    ++steps;
    samples += batch_size;
    times = {times.data + step.data, times.forward + step.forward, times.backward + step.backward,
             times.optimizer + step.optimizer};
  }

  void report(Scalars& values) const {
    if (steps == 0) return;
    const double to_ms = 1000 / static_cast<double>(steps);
    values.insert(values.end(),
                  {{"time/step_ms", times.total() * to_ms},
                   {"time/data_ms", times.data * to_ms},
                   {"time/forward_ms", times.forward * to_ms},
                   {"time/backward_ms", times.backward * to_ms},
                   {"time/optimizer_ms", times.optimizer * to_ms},
                   {"samples_per_second", static_cast<double>(samples) / times.total()}});
  }
};

class Loop {
 public:
  Loop(const Model& model, const Loss& loss, Batches& batches, const TrainOptions& options,
       const std::function<Scalars()>& validate)
      : model_(model),
        batches_(batches),
        options_(options),
        validate_(validate),
        trackers_(options.trackers),
        update_(model, loss, options.optimizer, options.step),
        epoch_steps_(batches.size()),
        steps_(options.epochs > 0 ? options.epochs * epoch_steps_ : options.steps) {
    if (options.steps > 0) steps_ = std::min(steps_, options.steps);
    if (steps_ <= 0 || epoch_steps_ <= 0) throw ArgumentError("the run has no steps or no batches");
  }

  TrainResult run() {
    std::optional<File> lock;
    if (!options_.dir.empty()) {
      lock.emplace(lock_folder(options_.dir));
      resume();
    }
    if (step_ >= steps_) return {.step = step_};
    const auto start = Clock::now();
    track([&](Tracker& tracker) { tracker.start(options_.config, step_, steps_); });
    try {
      take_steps();
    } catch (...) {
      track([&](Tracker& tracker) { tracker.finish(step_, Outcome::kFailed, {}); });
      throw;
    }
    const TrainResult result{step_ < steps_ ? Outcome::kInterrupted : Outcome::kComplete,
                             step_,
                             seconds_since(start),
                             logged_loss_,
                             whole_.steps,
                             whole_.samples,
                             whole_.times,
                             validation_};
    Scalars summary = {{"seconds", result.seconds}};
    whole_.report(summary);
    track([&](Tracker& tracker) { tracker.finish(step_, result.outcome, summary); });
    return result;
  }

 private:
  void take_steps() {
    const std::int64_t timed_from = step_ + options_.timing_warmup.steps(epoch_steps_, steps_);
    model_.set_training(true);
    for (bool stopping = false; step_ < steps_ && !stopping;) {
      const bool logging = due(options_.log_every, step_ + 1);
      const StepResult result = take_step(logging, /*timed=*/step_ >= timed_from);
      track([&](Tracker& tracker) { tracker.progress(step_); });
      if (logging) log(result);
      if (options_.histogram_every.amount > 0 && due(options_.histogram_every, step_)) {
        log_histograms();
      }
      if (validate_ && due(options_.validate_every, step_)) log_validation();
      stopping = stop_requested();
      if (!options_.dir.empty() && (stopping || due(options_.checkpoint_every, step_))) save();
    }
  }

  StepResult take_step(bool want_norm, bool timed) {
    const auto start = Clock::now();
    Example batch = batches_.next();
    double waited = seconds_since(start);
    const std::int64_t size = batch.input.size(0);
    StepResult result =
        update_(batch, schedule_factor(options_.schedule, step_, epoch_steps_, steps_), want_norm);
    const auto release = Clock::now();
    batch = {};  // Handing the memory back is the loader's time too.
    waited += seconds_since(release);

    const auto loss = result.loss.item<double>();
    if (!std::isfinite(loss))
      diverged(step_ + 1, std::isnan(loss) ? "the loss is NaN" : "the loss is infinite");
    ++step_;
    loss_sum_ += loss;
    ++loss_count_;
    result.times.data += waited;
    if (timed) {
      recent_.add(result.times, size);
      whole_.add(result.times, size);
    }
    return result;
  }

  [[nodiscard]] bool due(const Duration& every, std::int64_t step) const {
    const std::int64_t period = every.steps(epoch_steps_, steps_);
    return step == steps_ || (period > 0 && step % period == 0);
  }

  [[nodiscard]] bool stop_requested() const { return options_.stop && options_.stop(); }

  [[noreturn]] void diverged(std::int64_t step, const std::string& problem) const {
    throw Error(
        c10::str("step ", step, ": ", problem, "; try a lower learning rate, or clipping",
                 saved_ > 0 ? c10::str(". The checkpoint of step ", saved_, " is kept") : ""));
  }

  template <typename Call>
  void track(const Call& call) {
    std::erase_if(trackers_, [&](const std::shared_ptr<Tracker>& tracker) {
      try {
        call(*tracker);
        return false;
      } catch (const std::exception& error) {
        say(c10::str("a tracker failed, and training goes on without it: ", error.what()));
        return true;
      }
    });
  }

  void log(const StepResult& result) {
    logged_loss_ = std::exchange(loss_sum_, 0) / std::exchange(loss_count_, 0);
    Scalars values = {{"epoch", static_cast<double>(step_) / static_cast<double>(epoch_steps_)},
                      {"loss", logged_loss_},
                      {"grad_norm", result.gradient_norm.item<double>()}};
    for (const auto& [group, rate] : update_.optimizer().learning_rates()) {
      values.emplace_back("lr/" + group, rate);
    }
    if (const auto& scaler = update_.scaler()) {
      values.emplace_back("loss_scale", scaler->scale().item<double>());
    }
    std::exchange(recent_, {}).report(values);
    track([&](Tracker& tracker) { tracker.scalars(step_, values); });
  }

  void log_histograms() {
    const auto send = [&](const std::string& name, const at::Tensor& tensor) {
      if (!tensor.defined() || tensor.numel() == 0) return;
      const Histogram histogram = histogram_of(tensor);
      track([&](Tracker& tracker) { tracker.histogram(step_, name, histogram); });
    };
    for (const auto& [name, parameter] : model_.parameters) {
      send("weights/" + name, parameter);
      // A replayed graph may keep its gradients elsewhere.
      if (!options_.step.cuda_graph) send("gradients/" + name, parameter.grad());
    }
  }

  void log_validation() {
    if (stop_requested()) return;
    Scalars values = validate_();
    model_.set_training(true);
    if (stop_requested()) return;  // The pass may have been cut short.
    validation_ = values;
    for (auto& [name, value] : values) name.insert(0, "validation/");
    track([&](Tracker& tracker) { tracker.scalars(step_, values); });
  }

  [[nodiscard]] std::map<std::string, at::Generator> generators() const {
    std::map<std::string, at::Generator> all;
    for (const at::Device device : {at::Device(at::kCPU), model_.device()}) {
      all["random." + c10::DeviceTypeName(device.type(), /*lower_case=*/true)] =
          at::globalContext().defaultGenerator(device);
    }
    return all;
  }

  void save() {
    TensorFile file{.metadata = {{"config", options_.config}}};
    file.add("model.", model_.weights());
    // A finite loss can still have infinite gradients. Masks among the buffers may be infinite.
    for (const auto& [name, parameter] : model_.parameters) {
      if (!parameter.isfinite().all().item<bool>()) diverged(step_, "'" + name + "' is not finite");
    }
    file.add("optimizer.", update_.optimizer().state());
    if (const auto& scaler = update_.scaler()) file.add("scaler.", scaler->state());
    for (const auto& [name, generator] : generators()) {
      file.tensors.emplace_back(name, generator.get_state());
    }
    const Bytes place = batches_.state();
    file.tensors.emplace_back(
        "loader", to_torch(Array::copy_of(DType::kUInt8, {std::ssize(place)}, place.data())));
    save_checkpoint(options_.dir, step_, file, options_.keep_checkpoints);
    saved_ = step_;
  }

  void resume() {
    std::optional<Checkpoint> checkpoint = load_checkpoint(options_.dir);
    if (!checkpoint) return;
    TensorFile& file = checkpoint->file;
    if (options_.check_resume) options_.check_resume(file.metadata["config"]);
    try {
      copy_tensors(file.under("model."), model_.weights());
      copy_tensors(file.under("optimizer."), update_.optimizer().state());
      const Tensors scaling = file.under("scaler.");
      const auto& scaler = update_.scaler();
      if (scaler && !scaling.empty()) copy_tensors(scaling, scaler->state());
      for (auto [name, generator] : generators()) {
        for (const auto& [unused, state] : file.under(name)) generator.set_state(state);
      }
      for (const auto& [unused, place] : file.under("loader")) {
        const auto* bytes = place.data_ptr<std::uint8_t>();
        batches_.load_state({bytes, bytes + place.numel()});
      }
    } catch (const Error&) {
      rethrow_at("cannot resume from " + checkpoint->path.string());
    }
    step_ = saved_ = checkpoint->step;
    if (step_ < steps_) say("resuming from " + checkpoint->path.string());
  }

  const Model& model_;
  Batches& batches_;
  const TrainOptions& options_;
  const std::function<Scalars()>& validate_;
  Trackers trackers_;
  TrainingStep update_;
  std::int64_t epoch_steps_;
  std::int64_t steps_;

  std::int64_t step_ = 0;
  std::int64_t saved_ = 0;
  double loss_sum_ = 0;
  double loss_count_ = 0;
  double logged_loss_ = 0;
  Tally recent_;
  Tally whole_;
  Scalars validation_;
};

}  // namespace

TrainResult train(const Model& model, const Loss& loss, Batches& batches,
                  const TrainOptions& options, const std::function<Scalars()>& validate) {
  return Loop(model, loss, batches, options, validate).run();
}

}  // namespace headrace::trainer
