// The trainer's loop with a module and a loss of your own. Stop it and run it again, and it
// resumes.
//
//   own_model train.hr out

#include <headrace/trainer/loop.h>
#include <torch/nn/modules/conv.h>

#include <iostream>

namespace hr = headrace;

struct Net : torch::nn::Module {
  Net(std::int64_t channels, std::int64_t classes)
      : features(register_module("features", torch::nn::Conv2d(channels, 16, 5))),
        head(register_module("head", torch::nn::Conv2d(16, classes, 4))) {}

  torch::Tensor forward(const torch::Tensor& images) {
    return head(torch::adaptive_avg_pool2d(features(images).relu(), {4, 4})).flatten(1);
  }

  torch::nn::Conv2d features;
  torch::nn::Conv2d head;
};

int main(int argc, char** argv) try {
  if (argc != 3) throw std::invalid_argument("usage: own_model FILE.hr RUN_FOLDER");
  const hr::Dataset dataset(argv[1]);
  const auto batches = hr::trainer::batches_of(
      hr::Loader(dataset, {.batch_size = 64, .shuffle = true}, {hr::ToTensor()}));

  torch::manual_seed(0);
  const auto net =
      std::make_shared<Net>(dataset.stats("image").max_shape[2], dataset.classes().size());
  const auto hinge = [](const torch::Tensor& output, const torch::Tensor& target) {
    return torch::multi_margin_loss(output, target);
  };

  const hr::trainer::TrainResult result = hr::trainer::train(
      hr::trainer::model_of(net), hinge, *batches,
      {.epochs = 2,
       .optimizer = {.kind = hr::trainer::OptimizerOptions::Kind::kAdamw, .lr = 0.01},
       .dir = argv[2],
       .trackers = {hr::trainer::log_tracker()}});
  std::cout << "at step " << result.step << '\n';
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
