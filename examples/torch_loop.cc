// An ordinary LibTorch loop with Headrace as its loader. It trains on a dataset of small images:
//
//   headrace write cifar-10-batches-bin train.hr && torch_loop train.hr

#include <headrace/torch.h>
#include <torch/nn/functional/loss.h>
#include <torch/nn/modules/linear.h>
#include <torch/optim/sgd.h>

#include <iostream>

namespace hr = headrace;

int main(int argc, char** argv) try {
  if (argc != 2) throw std::invalid_argument("usage: torch_loop FILE.hr");
  const hr::Dataset dataset(argv[1]);
  const hr::FieldStats& images = dataset.stats("image");
  const hr::Shape& shape = images.max_shape;  // Height, width, channels.

  hr::TorchLoader loader(dataset, {.batch_size = 128, .shuffle = true, .seed = 42},
                         {hr::RandomCrop(std::vector{shape[0], shape[1]}, /*padding=*/2),
                          hr::ToTensor(), hr::Normalize(images.mean, images.std)});

  torch::nn::Linear model(shape[0] * shape[1] * shape[2], std::ssize(dataset.classes()));
  torch::optim::SGD optimizer(model->parameters(), /*lr=*/0.01);

  for (int epoch = 1; epoch <= 3; ++epoch) {
    double sum = 0;
    for (auto& batch : loader) {
      optimizer.zero_grad();
      const auto loss =
          torch::nn::functional::cross_entropy(model(batch.data.flatten(1)), batch.target);
      loss.backward();
      optimizer.step();
      sum += loss.item<double>();
    }
    std::cout << "epoch " << epoch << " loss " << sum / static_cast<double>(loader.size()) << '\n';
  }
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
