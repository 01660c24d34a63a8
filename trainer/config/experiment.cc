#include "trainer/config/experiment.h"

#include <ATen/Context.h>
#include <ATen/Parallel.h>
#include <ATen/ops/cat.h>

#include <chrono>
#include <cstdlib>

#include "base/context.h"
#include "base/workers.h"
#include "headrace/error.h"
#include "headrace/trainer/checkpoints.h"
#include "trainer/loop/patterns.h"
#include "trainer/trackers/configured.h"

namespace headrace::trainer {
namespace {

at::Device choose_device(const std::string& name) {
  const bool has_gpu = name != "cpu" && at::hasCUDA();
  if (name == "cuda" && !has_gpu) {
    throw ArgumentError(
        "run.device is cuda, but LibTorch finds no GPU; './run --cuda' sets up a CUDA build");
  }
  return has_gpu ? at::Device(at::kCUDA, 0) : at::Device(at::kCPU);
}

void choose_attention(const Config& config, at::Device device) {
  const std::string& name = config.attention_backend;
  if (device.is_cpu() && (name == "efficient" || name == "cudnn")) {
    throw ArgumentError("model.backend is " + name + ", which needs a GPU; use flash, math or all");
  }
  if (device.is_cpu() && name == "flash" && config.model.vit.attention_dropout > 0) {
    throw ArgumentError(
        "model.backend is flash, which has no attention dropout on a CPU; use math or all");
  }
  at::Context& context = at::globalContext();
  context.setSDPUseFlash(name == "all" || name == "flash");
  context.setSDPUseMemEfficient(name == "all" || name == "efficient");
  context.setSDPUseMath(name == "all" || name == "math");
  context.setSDPUseCuDNN(name == "all" || name == "cudnn");
}

void choose_threads(std::int64_t threads) {
  if (threads > 0) {
    at::set_num_threads(static_cast<int>(threads));
  } else if (std::getenv("OMP_NUM_THREADS") == nullptr) {
    at::set_num_threads(std::min(at::get_num_threads(), available_cores()));
  }
}

std::int64_t count_outputs(const Config& config, const DataSplit& split) {
  const at::Tensor& target = split.sample().target;
  if (target.is_floating_point() || config.loss == LossKind::kMse) return target.numel();
  if (split.classes().empty()) {
    throw ArgumentError(split.dataset().path().string() +
                        " names no classes; set model.outputs to their number");
  }
  return std::ssize(split.classes());
}

// Tensors that fit `reinitialize` keep their fresh values, and so do the counters that older
// files lack.
void load_into(const Model& model, Tensors saved, const std::vector<std::string>& reinitialize) {
  Tensors wanted = model.weights();
  const auto skipped = [&](const auto& item) { return matches(reinitialize, item.first); };
  std::erase_if(saved, skipped);
  if (std::erase_if(wanted, skipped) == 0 && !reinitialize.empty()) {
    throw ArgumentError("model.reinitialize fits none of the model's weights");
  }
  std::erase_if(wanted, [&](const auto& item) {
    return item.first.ends_with("num_batches_tracked") &&
           std::ranges::count(saved, item.first, &Tensors::value_type::first) == 0;
  });
  copy_tensors(saved, wanted);
}

// Samples a second, after enough of them that those made ahead do not count.
double rate_of(Batches& batches) {
  using Clock = std::chrono::steady_clock;
  double rate = 0;
  for (const double limit : {0.2, 0.5}) {
    const auto start = Clock::now();
    double samples = 0;
    double seconds = 0;
    while (seconds < limit) {
      samples += static_cast<double>(batches.next().input.size(0));
      seconds = std::chrono::duration<double>(Clock::now() - start).count();
    }
    rate = samples / seconds;
  }
  return rate;
}

}  // namespace

Experiment::Experiment(Config config, Purpose purpose, bool join)
    : config_(std::move(config)), device_(choose_device(config_.device)) {
  const bool shards = purpose == Purpose::kTrain && config_.distributed.strategy != Strategy::kDdp;
  // Parallel and TrainingStep refuse these too, but --validate-only makes no Parallel.
  if (shards && config_.distributed.offload && device_.is_cpu())
    throw ArgumentError("distributed.offload is for fsdp or mesh on a GPU; turn it off");
  if (shards && config_.train.step.cuda_graph)
    throw ArgumentError("train.cuda_graph is for one process under ddp; turn it off");
  if (join && (shards || launcher_ranks().value_or(Ranks()).world_size > 1)) {
    device_ = world_.emplace(WorldOptions{device_.type(), config_.timeout}).device();
  }
  choose_threads(config_.threads);
  choose_attention(config_, device_);
  // An evaluation needs no training file, but checks its classes if it is there.
  if (purpose == Purpose::kTrain || config_.data.training_files_exist()) {
    training_ = DataSplit::open(config_, /*validation=*/false);
  }
  validation_ = DataSplit::open(config_, /*validation=*/true);
  if (purpose == Purpose::kTrain && !training_) {
    throw ArgumentError("there is no training data; set data.train");
  }
  if (purpose == Purpose::kEvaluate && !validation_) {
    throw ArgumentError(std::string("there is no data to evaluate on; set data.validation") +
                        (config_.data.source == Source::kFile ? "" : "_samples"));
  }
  if (training_ && validation_) check_same_classes(*training_, *validation_);

  ModelOptions& model = config_.model;
  if (model.outputs == 0) model.outputs = count_outputs(config_, split());
  config_.resolved.assign("model.outputs=" + std::to_string(model.outputs));
  if (purpose == Purpose::kEvaluate) training_.reset();
  model.input = split().sample().input.sizes().slice(1).vec();
  if (model.input.empty()) model.input = {1};
  if (world_) check_other_ranks();
}

void Experiment::check_other_ranks() const {
  std::map<std::string, std::string> facts = keys_of_all_ranks(config_);
  facts["run.device"] = c10::DeviceTypeName(device_.type(), /*lower_case=*/true);
  const auto contents = [](const DataSplit& data) {
    return c10::str(data.dataset().size(), " samples with the hash ", std::hex,
                    data.dataset().content_hash());
  };
  if (training_) facts["data.train"] = contents(*training_);
  if (validation_) facts["data.validation"] = contents(*validation_);
  world_->require_same(facts);
}

Ranks Experiment::ranks() const { return world_ ? Ranks{world_->rank(), world_->size()} : Ranks(); }

const DataSplit& Experiment::split() const { return training_ ? *training_ : *validation_; }

Model Experiment::model(const std::optional<Tensors>& weights) const {
  at::manual_seed(config_.seed);
  Model model = make_model(config_.model);
  if (config_.train.step.precision == DType::kFloat64) {
    for (const auto& [name, tensor] : model.weights()) {
      if (tensor.is_floating_point()) tensor.set_data(tensor.detach().to(at::kDouble));
    }
  }
  try {
    if (weights) {
      load_into(model, *weights, {});
    } else if (!config_.weights.empty()) {
      load_into(model, load_weights(config_.weights).tensors, config_.reinitialize);
    }
  } catch (const Error&) {
    rethrow_at(weights ? "the weights file" : "model.weights");
  }
  model.to(device_, config_.channels_last);
  return model;
}

std::string Experiment::describe(const Model& model) const {
  const int count = ranks().world_size;
  const std::string job = world_
                              ? c10::str(config_.resolved.flatten()["distributed.strategy"], ", ",
                                         count, count == 1 ? " rank of " : " ranks, each of ")
                              : "";
  return c10::str(
      model.summary(), "\n", config_.model.name, " on ", device_, ", ", job, at::get_num_threads(),
      at::get_num_threads() == 1 ? " thread, " : " threads, ",
      name_of(config_.train.step.precision), "; ", split().dataset().size(),
      config_.data.source == Source::kFile ? "" : " generated", " samples",
      validation_ ? c10::str(", and ", validation_->dataset().size(), " for validation") : "",
      "\n");
}

Loss Experiment::loss(bool training) const {
  if (config_.loss == LossKind::kMse) return mse();
  if (config_.loss == LossKind::kNll) return nll();
  return cross_entropy(training ? config_.label_smoothing : 0);
}

std::string Experiment::dry_run(const Model& model) const {
  const std::unique_ptr<Batches> batches = split().batches(config_.data.loader);
  const Example batch = batches->next();
  // Two samples show the shapes, whatever this machine's memory. Batch norm needs two.
  const Example few = {batch.input.slice(0, 0, 2), batch.target.slice(0, 0, 2)};
  Shape output;
  const Loss observed = [&, real = loss(true)](const at::Tensor& out, const at::Tensor& target) {
    output = out.sizes().vec();
    return real(out, target);
  };
  TrainingStep(model, observed, config_.train.optimizer, config_.train.step)(few, /*factor=*/0);
  if (validation_) (void)evaluate(model, *repeat(validation_->sample(), 1), {});
  output[0] = batch.input.size(0);
  return c10::str("input   ", batch.input.sizes(), "\ntarget  ", batch.target.sizes(), "\noutput  ",
                  at::IntArrayRef(output), "\n", batches->size(), " steps an epoch\n");
}

TrainResult Experiment::fit(const Model& model, Batches& batches,
                            const TrainOptions& options) const {
  if (!validation_) return trainer::train(model, loss(true), batches, options);
  const std::unique_ptr<Batches> validation = validation_->batches(LoaderKind::kHeadrace, ranks());
  return trainer::train(model, loss(true), batches, options, [&] {
    return evaluate(model, *validation,
                    [&](const at::Tensor&) { return !options.stop || !options.stop(); })
        .scalars();
  });
}

TrainResult Experiment::train(const Model& model, const std::function<bool()>& stop) const {
  TrainOptions options = config_.train;
  options.config = config_.resolved.json();
  if (ranks().rank == 0) options.trackers = configured_trackers(config_);
  options.check_resume = [this](const std::string& saved) {
    check_resume(saved, config_, /*report=*/ranks().rank == 0);
  };
  options.stop = stop;
  const std::unique_ptr<Batches> batches = split().batches(config_.data.loader, ranks());
  if (!world_) return fit(model, *batches, options);

  const Parallel parallel(*world_, model, config_.distributed);
  Model shared = parallel.model();
  if (config_
          .channels_last) {  // Sharded weights are row-major, so the layout comes from the input.
    shared.forward = [&](const at::Tensor& input) {
      return parallel.model().forward(input.contiguous(at::MemoryFormat::ChannelsLast));
    };
  }
  return fit(shared, *batches, options);
}

Evaluation Experiment::evaluate(const Model& model, Batches& batches,
                                const std::function<bool(const at::Tensor&)>& observe) const {
  return trainer::evaluate(model, loss(false), batches, config_.loss != LossKind::kMse,
                           config_.train.step.precision, observe);
}

Evaluation Experiment::evaluate(const Model& model, at::Tensor* outputs) const {
  if (world_) {
    if (outputs != nullptr) throw ArgumentError("only one process can save the outputs; drop -o");
    return evaluate(Parallel(*world_, model).model(),
                    *split().batches(LoaderKind::kHeadrace, ranks()), {});
  }
  std::vector<at::Tensor> parts;
  Evaluation result =
      evaluate(model, *split().batches(LoaderKind::kHeadrace), [&](const at::Tensor& part) {
        if (outputs != nullptr) parts.push_back(part.to(at::kCPU, at::kFloat));
        return true;
      });
  if (outputs != nullptr) *outputs = at::cat(parts);
  return result;
}

std::vector<Trial> Experiment::compare(const std::function<void(const std::string&)>& begin) const {
  if (config_.distributed.strategy != Strategy::kDdp)
    throw ArgumentError("compare trains one whole model; add distributed=null");
  TrainOptions options = config_.train;
  options.dir.clear();
  options.validate_every = options.histogram_every = {};
  // Or the first loader would pay for LibTorch's start-up and for fresh memory.
  TrainOptions warm_up = options;
  warm_up.steps = 2;
  (void)trainer::train(model(), loss(true), *split().batches(LoaderKind::kRepeat), warm_up);

  std::vector<Trial> trials;
  for (const auto& [kind, name] :
       {std::pair(LoaderKind::kLibtorch, "libtorch"), std::pair(LoaderKind::kHeadrace, "headrace"),
        std::pair(LoaderKind::kRepeat, "repeat")}) {
    begin(name);
    const Model fresh = model();
    const std::unique_ptr<Batches> batches = split().batches(kind);
    TrainResult result = fit(fresh, *batches, options);
    if (result.timed_steps == 0)
      throw ArgumentError("log.warmup leaves no step to time; shorten it");
    trials.push_back(
        {name, kind == LoaderKind::kRepeat ? 0 : rate_of(*batches), std::move(result)});
  }
  return trials;
}

Trained find_trained(const std::filesystem::path& source,
                     const std::vector<std::string>& overrides) {
  const bool weights_given = std::ranges::any_of(
      overrides, [](const std::string& text) { return text.starts_with("model.weights="); });
  const auto origin = [](const std::filesystem::path& path, TensorFile& file) {
    return path.string() +
           (file.metadata.contains("step") ? ", step " + file.metadata["step"] : "");
  };
  std::optional<Config> config;
  if (source.extension() == ".yaml" || source.extension() == ".yml") {
    config = read_config(source, overrides);
  } else {
    TensorFile file = load_weights(source);
    if (!file.metadata.contains("config")) {
      throw ArgumentError(source.string() +
                          " holds no config; use 'headrace eval CONFIG.yaml model.weights=FILE'");
    }
    config = make_config(Setting::parse(file.metadata["config"], source.string()), overrides);
    if (!weights_given) return {*config, file.tensors, origin(source, file)};
  }
  const bool has_run = std::filesystem::exists(config->train.dir / "checkpoints");
  if (!has_run && config->weights.empty()) {
    throw ArgumentError(config->train.dir.string() +
                        " has no checkpoint; train first, or set model.weights");
  }
  const std::filesystem::path path = config->weights.empty() || (has_run && !weights_given)
                                         ? config->train.dir
                                         : std::filesystem::path(config->weights);
  TensorFile file = load_weights(path);
  return {*config, file.tensors, origin(path, file)};
}

}  // namespace headrace::trainer
