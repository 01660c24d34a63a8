#include <iostream>

#include "headrace/import.h"
#include "tools/cli/torch/commands.h"
#include "tools/cli/torch/print.h"
#include "trainer/checkpoint/files.h"

namespace headrace {
namespace {

constexpr const char* kConfig = R"(
run: {threads: 1}
model: {name: mlp, hidden: [32]}
data: {drop_last: true}
train: {epochs: 12, batch_size: 256}
optimizer: {name: sgd, lr: 0.02, momentum: 0.9}
schedule: [{curve: linear, from: 0, to: 1, length: 5%}, {curve: cosine, to: 0}]
)";
constexpr const char* kNormalize = "ToTensor, {Normalize: {mean: 0.5, std: 0.25}}]";
constexpr const char* kAugment = "[{RandomCrop: {size: 32, padding: 4}}, RandomHorizontalFlip, ";

}  // namespace

void demo_command(const TorchArguments& arguments) {
  const ScratchFolder folder;
  std::vector<std::string> overrides;
  bool augment = true;
  if (arguments.source.empty()) {
    std::cout << "Writing 50,000 generated 32×32 images in 10 classes. They are not real data; "
                 "--data PATH takes CIFAR-10 or MNIST.\n";
    overrides = {"data.source=fake", "data.samples=50000", "data.validation_samples=5000"};
  } else {
    for (const auto& [split, key] :
         {std::pair("train", "train"), std::pair("test", "validation")}) {
      const std::filesystem::path path = folder.path() / split;
      const ImportSummary summary = import_dataset(arguments.source, path, {.split = split});
      std::cout << "Wrote " << summary.samples << " samples: " << summary.source << '\n';
      overrides.push_back(std::string("data.") + key + "=" + path.string());
      augment = Dataset(path).schema().front().shape == Shape{32, 32, 3};  // Digits do not flip.
    }
  }
  overrides.push_back(std::string("data.transforms=") + (augment ? kAugment : "[") + kNormalize);
  overrides.insert(overrides.end(), arguments.rest.begin(), arguments.rest.end());
  std::cout << "A small MLP learns them from the same seed with each loader, which "
            << (augment ? "pads, crops, flips and normalizes" : "normalizes") << ".\n"
            << std::flush;
  const trainer::Experiment experiment(
      trainer::make_config(trainer::Setting::parse(kConfig, "the demo"), overrides),
      trainer::Experiment::Purpose::kTrain);
  std::filesystem::remove_all(folder.path());  // The files stay open, and Ctrl-C leaves nothing.
  print_comparison(experiment, /*json=*/false);
}

}  // namespace headrace
