#include "trainer/config/data.h"

#include <ATen/ops/arange.h>

#include <algorithm>

#include "base/context.h"
#include "headrace/error.h"
#include "trainer/baseline.h"
#include "trainer/config/generated.h"

namespace headrace::trainer {
namespace {

// The input and the target, as TorchLoader would choose them unless the config does.
std::vector<std::string> choose_fields(const Schema& schema, std::string input,
                                       std::string target) {
  const auto choose = [&](std::string& name, const std::string& other, const auto& preferred) {
    if (!name.empty()) return;
    for (const Field& field : schema) {
      if (field.name == other || field.type == FieldType::kText || field.type == FieldType::kBytes)
        continue;
      if (name.empty() || preferred(field)) name = field.name;
      if (preferred(field)) return;
    }
    if (name.empty())
      throw ArgumentError("training needs two fields of numbers: an input and a target");
  };
  const auto is_image = [](const Field& field) { return field.type == FieldType::kImage; };
  const auto is_label = [](const Field& field) { return field.role == Role::kLabel; };
  if (std::ranges::any_of(schema, is_label)) choose(target, input, is_label);
  choose(input, target, is_image);
  choose(target, input, is_label);
  return {input, target};
}

// For batches that the loader cannot deal out itself: each rank makes them whole, and keeps the
// samples that it would have been dealt.
class DealtBatches : public Batches {
 public:
  DealtBatches(std::unique_ptr<Batches> whole, Ranks ranks)
      : whole_(std::move(whole)), ranks_(ranks) {}

  Example next() override {
    const Example batch = whole_->next();
    const std::int64_t size = batch.input.size(0);
    const std::int64_t each = (size + ranks_.world_size - 1) / ranks_.world_size;
    const at::Tensor rows = at::arange(each).mul_(ranks_.world_size).add_(ranks_.rank);
    const bool padded = (each - 1) * ranks_.world_size + ranks_.rank >= size;
    rows.remainder_(size);
    return {batch.input.index_select(0, rows), batch.target.index_select(0, rows), padded ? 1 : 0};
  }

  [[nodiscard]] std::int64_t size() const override { return whole_->size(); }
  [[nodiscard]] Bytes state() const override { return whole_->state(); }
  void load_state(const Bytes& state) override { whole_->load_state(state); }

 private:
  std::unique_ptr<Batches> whole_;
  Ranks ranks_;
};

}  // namespace

std::optional<DataSplit> DataSplit::open(const Config& config, bool validation) {
  const DataConfig& data = config.data;
  const auto& path = validation ? data.validation : data.train;
  if (data.source == Source::kFile ? path.empty() : validation && data.validation_samples == 0) {
    return std::nullopt;
  }
  try {
    return DataSplit(data.source == Source::kFile ? Dataset(path) : generate(data, validation),
                     config, validation);
  } catch (const Error&) {
    rethrow_at(validation ? "data.validation" : "data.train");
  }
}

DataSplit::DataSplit(Dataset dataset, const Config& config, bool validation)
    : dataset_(std::move(dataset)),
      options_(config.data.options),
      transforms_(validation ? config.data.validation_transforms : config.data.transforms),
      is_validation_(validation) {
  if (dataset_.size() == 0) throw ArgumentError(dataset_.path().string() + " has no samples");
  options_.fields = choose_fields(dataset_.schema(), config.data.input, config.data.target);
  if (auto ops = transforms_.extract("")) transforms_[options_.fields[0]] = ops.mapped();
  if (validation) {
    options_.shuffle = options_.block_shuffle = options_.drop_last = false;
    options_.proportions.clear();
    options_.samples_per_epoch = 0;
    microbatch_limit_ = config.train.step.microbatch;
  }
  // With this one index, nothing else is read ahead.
  sample_ = load({.threads = 1,
                  .prefetch = 1,
                  .fields = options_.fields,
                  .indices = std::vector<std::int64_t>{0}})
                ->next();
}

std::unique_ptr<Batches> DataSplit::load(const LoaderOptions& options) const {
  const auto ops = transforms_.find(options.fields[0]);
  const bool channels_last =
      ops != transforms_.end() && std::ranges::count(ops->second, "ChannelsLast", &Op::name) > 0;
  return batches_of(Loader(dataset_, options, transforms_), options.fields[0], options.fields[1],
                    channels_last);
}

std::unique_ptr<Batches> DataSplit::batches(LoaderKind loader, Ranks ranks) const {
  const bool divides = is_validation_ || options_.batch_size % ranks.world_size == 0;
  if (ranks.world_size > 1 && (!divides || loader == LoaderKind::kLibtorch)) {
    return std::make_unique<DealtBatches>(batches(loader), ranks);
  }
  if (loader == LoaderKind::kLibtorch) return libtorch_batches(dataset_, options_, transforms_);
  LoaderOptions options = options_;
  options.rank = ranks.rank;
  options.world_size = ranks.world_size;
  options.batch_size = (options.batch_size + ranks.world_size - 1) / ranks.world_size;
  if (microbatch_limit_ > 0) options.batch_size = std::min(options.batch_size, microbatch_limit_);
  std::unique_ptr<Batches> ours = load(options);
  if (loader == LoaderKind::kRepeat) return repeat(ours->next(), ours->size());
  return ours;
}

const std::vector<std::string>& DataSplit::classes() const {
  return dataset_.schema()[dataset_.field_index(options_.fields[1])].classes;
}

void check_same_classes(const DataSplit& training, const DataSplit& validation) {
  const auto& taught = training.classes();
  const auto& tested = validation.classes();
  const auto [left, right] = std::ranges::mismatch(taught, tested);
  if (taught.empty() || right == tested.end()) return;
  throw ArgumentError(c10::str("label ", right - tested.begin(), " is '", *right, "' in ",
                               validation.dataset().path().string(), " but ",
                               left == taught.end() ? "nothing" : "'" + *left + "'", " in ",
                               training.dataset().path().string(),
                               "; write both with the same classes"));
}

}  // namespace headrace::trainer
