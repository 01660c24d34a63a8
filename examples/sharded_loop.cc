// A loop of your own under FSDP, with a torch::nn module and an optimizer from torch::optim.
//
//   headrace launch -n 2 sharded_loop train.hr

#include <headrace/torch.h>
#include <headrace/trainer/distributed.h>
#include <torch/nn/modules/linear.h>
#include <torch/optim/adamw.h>

#include <iostream>

namespace hr = headrace;

struct Net : torch::nn::Module {
  Net(std::int64_t inputs, std::int64_t classes)
      : hidden(register_module("hidden", torch::nn::Linear(inputs, 64))),
        head(register_module("head", torch::nn::Linear(64, classes))) {}

  torch::Tensor forward(torch::Tensor x) {
    {
      const hr::trainer::BlockScope scope(hidden->weight);  // Its weights exist only in here.
      x = hidden(x.flatten(1)).relu();
    }
    return head(x);
  }

  torch::nn::Linear hidden;
  torch::nn::Linear head;
};

int main(int argc, char** argv) try {
  if (argc != 2) throw std::invalid_argument("usage: sharded_loop FILE.hr");
  const hr::trainer::World world;
  const hr::Dataset dataset(argv[1]);
  hr::TorchLoader loader(dataset,
                         {.batch_size = 64 / world.size(),
                          .shuffle = true,
                          .drop_last = true,
                          .rank = world.rank(),
                          .world_size = world.size()},
                         {hr::ToTensor()});

  torch::manual_seed(0);
  hr::trainer::Model whole = hr::trainer::model_of(std::make_shared<Net>(
      c10::multiply_integers(dataset.stats("image").max_shape), dataset.classes().size()));
  whole.blocks = {"hidden"};
  hr::trainer::Parallel parallel(world, whole, {.strategy = hr::trainer::Strategy::kFsdp});
  const hr::trainer::Model& model = parallel.model();

  std::vector<torch::Tensor> shards;
  shards.reserve(model.parameters.size());
  for (const auto& [name, shard] : model.parameters) shards.push_back(shard);
  torch::optim::AdamW optimizer(shards);

  for (int epoch = 0; epoch < 3; ++epoch) {
    torch::Tensor loss;
    for (auto& batch : loader) {
      optimizer.zero_grad();
      loss = torch::cross_entropy_loss(model.forward(batch.data), batch.target);
      parallel.backward(loss);
      parallel.clip_gradients(1);
      optimizer.step();
      parallel.share_update();
    }
    const double mean = world.sum(loss).item<double>() / world.size();
    if (world.rank() == 0) std::cout << "epoch " << epoch << "  loss " << mean << '\n';
  }
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
