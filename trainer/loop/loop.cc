#include "headrace/trainer/loop.h"

#include <ATen/Context.h>
#include <ATen/ops/scalar_tensor.h>
#include <ATen/ops/stack.h>

#include <cerrno>
#include <chrono>
#include <cmath>

#include "base/context.h"
#include "headrace/error.h"
#include "headrace/random.h"
#include "headrace/trainer/distributed.h"
#include "trainer/checkpoint/files.h"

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

// Else a checkpoint's shards would lie on different disks.
void check_all_see(const World& world, const std::filesystem::path& dir) {
  const at::Tensor token = at::scalar_tensor(world.rank() == 0 ? random_number() : 0, at::kLong);
  const auto mark = dir / c10::str(".mark-", world.sum(token).item<std::int64_t>());
  if (world.rank() == 0) write_text(mark, "");
  world.barrier();
  const bool hidden = world.any(!std::filesystem::exists(mark));
  if (world.rank() == 0) std::filesystem::remove(mark);
  if (hidden) {
    throw ArgumentError(dir.string() +
                        " is not one folder for all ranks; set run.dir to one that they share");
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
        world_(model.parallel != nullptr ? &model.parallel->world() : nullptr),
        rank_(world_ != nullptr ? world_->rank() : 0),
        trackers_(rank_ == 0 ? options.trackers : Trackers()),
        update_(model, loss, options.optimizer, options.step),
        epoch_steps_(batches.size()),
        steps_(options.epochs > 0 ? options.epochs * epoch_steps_ : options.steps) {
    if (options.steps > 0) steps_ = std::min(steps_, options.steps);
    if (steps_ <= 0 || epoch_steps_ <= 0) throw ArgumentError("the run has no steps or no batches");
  }

  TrainResult run() {
    std::optional<File> lock;
    if (!options_.dir.empty()) {
      if (rank_ == 0) lock.emplace(lock_folder(options_.dir));
      if (world_ != nullptr) check_all_see(*world_, options_.dir);
      resume();
    } else {
      set_generators({});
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
      stopping = world_ != nullptr ? result.stop : stop_requested();
      if (!options_.dir.empty() && (stopping || due(options_.checkpoint_every, step_))) save();
    }
  }

  StepResult take_step(bool want_norm, bool timed) {
    const auto start = Clock::now();
    Example batch = batches_.next();
    double waited = seconds_since(start);
    StepResult result =
        update_(batch, schedule_factor(options_.schedule, step_, epoch_steps_, steps_), want_norm,
                world_ != nullptr && options_.stop && options_.stop());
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
      recent_.add(result.times, result.samples);
      whole_.add(result.times, result.samples);
    }
    return result;
  }

  [[nodiscard]] bool due(const Duration& every, std::int64_t step) const {
    const std::int64_t period = every.steps(epoch_steps_, steps_);
    return step == steps_ || (period > 0 && step % period == 0);
  }

  [[nodiscard]] bool stop_requested() const {
    const bool here = options_.stop && options_.stop();
    return world_ != nullptr ? world_->any(here) : here;
  }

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
                      {"grad_norm", result.grad_norm.item<double>()}};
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
      if (trackers_.empty() || !tensor.defined() || tensor.numel() == 0) return;
      const Histogram histogram = histogram_of(tensor);
      track([&](Tracker& tracker) { tracker.histogram(step_, name, histogram); });
    };
    for (const auto& [name, parameter] : model_.parameters) {
      const auto whole = [&, &key = name](const at::Tensor& shard) {
        return world_ != nullptr ? model_.parallel->whole(key, shard) : shard;
      };
      send("weights/" + name, whole(parameter));
      // A replayed graph may keep its gradients elsewhere.
      if (!options_.step.cuda_graph) send("gradients/" + name, whole(parameter.grad()));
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
      all[(rank_ > 0 ? c10::str("rank.", rank_, ".") : "") + "random." +
          c10::DeviceTypeName(device.type(), /*lower_case=*/true)] =
          at::globalContext().defaultGenerator(device);
    }
    return all;
  }

  // A rank with no saved state starts a stream of its own, or all would drop the same units.
  void set_generators(const TensorFile& saved) const {
    for (auto [name, generator] : generators()) {
      const Tensors states = saved.under(name);
      if (!states.empty()) {
        generator.set_state(states[0].second);
      } else if (rank_ > 0) {
        generator.set_current_seed(Random(generator.current_seed()).fork(rank_).fork(step_).bits());
      }
    }
  }

  // A finite loss can still have infinite gradients. Masks among the buffers may be infinite.
  void check_weights() const {
    std::vector<at::Tensor> flags;
    for (const auto& [name, parameter] : model_.parameters) {
      flags.push_back(parameter.detach().isfinite().all().logical_not().to(at::kCPU, at::kInt));
    }
    if (flags.empty()) return;
    const at::Tensor spoilt =
        (world_ != nullptr ? world_->sum(at::stack(flags)) : at::stack(flags)).nonzero();
    if (spoilt.numel() == 0) return;
    diverged(step_, "'" + model_.parameters[spoilt[0].item<int>()].first + "' is not finite");
  }

  [[nodiscard]] TensorFile model_and_optimizer() const {
    TensorFile file{.metadata = {{"config", options_.config}}};
    file.add("model.", model_.weights());
    file.add("optimizer.", update_.optimizer().state());
    return file;
  }

  void save() {
    check_weights();
    TensorFile file = model_and_optimizer();
    if (const auto& scaler = update_.scaler()) file.add("scaler.", scaler->state());
    for (const auto& [name, generator] : generators()) {
      file.tensors.emplace_back(name, generator.get_state());
    }
    const Bytes place = batches_.state();
    file.tensors.emplace_back(
        "loader", to_torch(Array::copy_of(DType::kUInt8, {std::ssize(place)}, place.data())));
    if (world_ != nullptr) {
      model_.parallel->save(options_.dir, step_, file, options_.keep_checkpoints);
    } else {
      save_checkpoint(options_.dir, step_, file, options_.keep_checkpoints);
    }
    saved_ = step_;
  }

  void resume() {
    std::optional<Checkpoint> checkpoint =
        world_ != nullptr ? model_.parallel->load(options_.dir, model_and_optimizer())
                          : load_checkpoint(options_.dir);
    if (!checkpoint) return set_generators({});
    TensorFile& file = checkpoint->file;
    if (options_.check_resume) options_.check_resume(file.metadata["config"]);
    try {
      copy_tensors(file.under("model."), model_.weights());
      copy_tensors(file.under("optimizer."), update_.optimizer().state());
      const Tensors scaling = file.under("scaler.");
      const auto& scaler = update_.scaler();
      if (scaler && !scaling.empty()) copy_tensors(scaling, scaler->state());
      for (const auto& [unused, place] : file.under("loader")) {
        const auto* bytes = place.data_ptr<std::uint8_t>();
        batches_.load_state({bytes, bytes + place.numel()});
      }
    } catch (const Error&) {
      rethrow_at("cannot resume from " + checkpoint->path.string());
    }
    if (world_ != nullptr) model_.parallel->share_update();
    step_ = saved_ = checkpoint->step;
    set_generators(file);
    if (step_ < steps_ && rank_ == 0) say("resuming from " + checkpoint->path.string());
  }

  const Model& model_;
  Batches& batches_;
  const TrainOptions& options_;
  const std::function<Scalars()>& validate_;
  const World* world_;  // Null for one process.
  int rank_;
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
