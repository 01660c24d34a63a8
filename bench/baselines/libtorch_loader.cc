#include "bench/baselines/libtorch_loader.h"

#include <torch/data/dataloader.h>
#include <torch/data/datasets/base.h>
#include <torch/data/datasets/map.h>
#include <torch/data/samplers/sequential.h>
#include <torch/data/transforms/stack.h>

#include <numeric>

#include "base/workers.h"
#include "bench/baselines/tensor_ops.h"
#include "headrace/error.h"

namespace headrace::baselines {
namespace {

// One field of every sample, and its ops.
class Values {
 public:
  Values(const Dataset& dataset, const std::string& name, const Transforms::ByField& transforms)
      : dataset_(dataset), place_(dataset.field_index(name)), field_(dataset.schema()[place_]) {
    if (const auto found = transforms.find(name); found != transforms.end()) {
      for (const Op& op : found->second) ops_.push_back(tensor_op(op));
    }
    if (std::ranges::count(field_.shape, kVariable) > 0) return;
    for (std::int64_t i = 0; i < dataset.size(); ++i) {
      const at::Tensor value = read(i);
      if (i == 0) {
        Shape shape = value.sizes().vec();
        shape.insert(shape.begin(), dataset.size());
        all_ = at::empty(shape, value.options());
      }
      all_[i].copy_(value);
    }
  }

  // Each sample's index.
  explicit Values(const Dataset& dataset) : dataset_(dataset), all_(at::arange(dataset.size())) {}

  [[nodiscard]] at::Tensor get(std::int64_t index, Random& random) const {
    at::Tensor value = all_.defined() ? all_[index] : read(index);
    for (const TensorOp& op : ops_) value = op(value, random);
    return value;
  }

 private:
  [[nodiscard]] at::Tensor read(std::int64_t index) const {
    const Value value = dataset_.at(index)[place_];
    const at::ScalarType type = to_torch(field_.dtype);
    if (const auto* whole = std::get_if<std::int64_t>(&value))
      return at::scalar_tensor(*whole, type);
    if (const auto* real = std::get_if<double>(&value)) return at::scalar_tensor(*real, type);
    const auto* array = std::get_if<Array>(&value);
    if (array == nullptr) throw ArgumentError("the field '" + field_.name + "' holds no numbers");
    return field_.type == FieldType::kImage ? to_torch(*array).permute({2, 0, 1})
                                            : to_torch(*array);
  }

  Dataset dataset_;
  std::size_t place_ = 0;
  Field field_;
  at::Tensor all_;
  std::vector<TensorOp> ops_;
};

// An epoch's samples in their order. The order and the draws come from the seed and not from
// LibTorch's global generator, so that a run can be repeated and resumed.
class Epoch : public torch::data::datasets::Dataset<Epoch> {
 public:
  Epoch(const Values& inputs, const Values& targets, Shape order, Random random)
      : inputs_(&inputs), targets_(&targets), order_(std::move(order)), random_(random) {}

  torch::data::Example<> get(std::size_t position) override {
    Random random = random_.fork(order_[position]);
    return {inputs_->get(order_[position], random), targets_->get(order_[position], random)};
  }

  [[nodiscard]] std::optional<std::size_t> size() const override { return order_.size(); }

 private:
  const Values* inputs_;
  const Values* targets_;
  Shape order_;
  Random random_;
};

class Baseline : public trainer::Batches {
 public:
  Baseline(const Dataset& dataset, const LoaderOptions& options,
           const Transforms::ByField& transforms)
      : options_(options),
        samples_(dataset.size()),
        inputs_(dataset, options.fields.at(0), transforms),
        targets_(options.fields.size() > 1 ? Values(dataset, options.fields[1], transforms)
                                           : Values(dataset)) {
    if (const auto found = transforms.find(options.fields[0]); found != transforms.end()) {
      channels_last_ = std::ranges::count(found->second, "ChannelsLast", &Op::name) > 0;
    }
  }

  [[nodiscard]] std::int64_t size() const override {
    return (samples_ + (options_.drop_last ? 0 : options_.batch_size - 1)) / options_.batch_size;
  }

  trainer::Example next() override {
    if (!cursor_ || taken_ % size() == 0) {
      start_epoch();
    } else {
      ++*cursor_;
    }
    const torch::data::Example<> batch = std::move(**cursor_);
    ++taken_;
    return {channels_last_ ? batch.data.permute({0, 3, 1, 2}) : batch.data, batch.target};
  }

  [[nodiscard]] Bytes state() const override {
    const std::string text = std::to_string(taken_);
    return {text.begin(), text.end()};
  }

  void load_state(const Bytes& state) override {
    taken_ = std::stoll(std::string(state.begin(), state.end()));
    cursor_.reset();
  }

 private:
  using Stacked = torch::data::datasets::MapDataset<Epoch, torch::data::transforms::Stack<>>;
  using Sampler = torch::data::samplers::SequentialSampler;

  void start_epoch() {
    Random random = Random(options_.seed).fork(taken_ / size());
    Shape order(samples_);
    std::iota(order.begin(), order.end(), 0);
    for (std::int64_t i = samples_ - 1; options_.shuffle && i > 0; --i) {
      std::swap(order[i], order[random.below(i + 1)]);
    }
    order.erase(order.begin(), order.begin() + taken_ % size() * options_.batch_size);

    auto settings = torch::data::DataLoaderOptions(options_.batch_size)
                        .workers(resolve_threads(options_.threads))
                        .drop_last(options_.drop_last);
    if (options_.prefetch > 0) settings.max_jobs(options_.prefetch);
    cursor_.reset();
    loader_ = torch::data::make_data_loader<Sampler>(
        Epoch(inputs_, targets_, std::move(order), random).map(torch::data::transforms::Stack<>()),
        settings);
    cursor_ = loader_->begin();
  }

  LoaderOptions options_;
  std::int64_t samples_;
  Values inputs_;
  Values targets_;
  bool channels_last_ = false;
  std::int64_t taken_ = 0;
  std::unique_ptr<torch::data::StatelessDataLoader<Stacked, Sampler>> loader_;
  std::optional<torch::data::Iterator<torch::data::Example<>>> cursor_;
};

}  // namespace

std::unique_ptr<trainer::Batches> libtorch_batches(const Dataset& dataset,
                                                   const LoaderOptions& options,
                                                   const Transforms::ByField& transforms) {
  if (dataset.size() < (options.drop_last ? options.batch_size : 1)) {
    throw ArgumentError("the data has too few samples for a batch; lower the batch size");
  }
  return std::make_unique<Baseline>(dataset, options, transforms);
}

}  // namespace headrace::baselines
