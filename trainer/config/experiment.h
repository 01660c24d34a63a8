#pragma once

#include <optional>
#include <string>
#include <vector>

#include "headrace/trainer/distributed.h"
#include "headrace/trainer/loop.h"
#include "trainer/config/data.h"

namespace headrace::trainer {

// One loader's row in a comparison.
struct Trial {
  std::string loader;
  double loader_rate = 0;  // Samples a second with no training. 0 for the repeated batch.
  TrainResult result;
};

// The parts, put together as a config says. It sets what LibTorch keeps for the whole process:
// the threads, the seed and the attention back end.
class Experiment {
 public:
  enum class Purpose : std::uint8_t { kTrain, kEvaluate };

  // Opens and checks the data. With `join`, it first meets the launcher's other ranks.
  Experiment(Config config, Purpose purpose, bool join = false);

  [[nodiscard]] Ranks ranks() const;

  [[nodiscard]] const Config& config() const { return config_; }
  [[nodiscard]] const DataSplit& split() const;

  // From the seed, with `weights` or else model.weights, on the device.
  [[nodiscard]] Model model(const std::optional<Tensors>& weights = {}) const;

  // Lines on the data, the model and the device.
  [[nodiscard]] std::string describe(const Model& model) const;

  // Takes one step and writes nothing. Returns lines on its shapes.
  [[nodiscard]] std::string dry_run(const Model& model) const;

  [[nodiscard]] TrainResult train(const Model& model, const std::function<bool()>& stop) const;

  // Also gives every sample's output, if `outputs` is not null.
  [[nodiscard]] Evaluation evaluate(const Model& model, at::Tensor* outputs = nullptr) const;

  // Trains with each loader, and writes nothing. `begin` gets each loader's name.
  [[nodiscard]] std::vector<Trial> compare(
      const std::function<void(const std::string&)>& begin) const;

 private:
  void check_other_ranks() const;
  [[nodiscard]] Loss loss(bool training) const;
  [[nodiscard]] TrainResult fit(const Model& model, Batches& batches,
                                const TrainOptions& options) const;
  [[nodiscard]] Evaluation evaluate(const Model& model, Batches& batches,
                                    const std::function<bool(const at::Tensor&)>& observe) const;

  Config config_;
  at::Device device_;
  std::optional<World> world_;
  std::optional<DataSplit> training_;
  std::optional<DataSplit> validation_;
};

// The config and the weights that `headrace eval SOURCE` means. SOURCE is a config, a run's folder,
// a checkpoint or an export.
struct Trained {
  Config config;
  Tensors weights;
  std::string origin;
};
[[nodiscard]] Trained find_trained(const std::filesystem::path& source,
                                   const std::vector<std::string>& overrides);

}  // namespace headrace::trainer
