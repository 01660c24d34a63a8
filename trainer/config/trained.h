#pragma once

#include <filesystem>
#include <string>
#include <vector>

#include "headrace/trainer/tensors.h"
#include "trainer/config/config.h"

namespace headrace::trainer {

// A trained model's config and weights.
struct Trained {
  Config config;
  Tensors weights;
  std::string origin;  // The weights' path, and their step if it is known.
};

// What `headrace eval SOURCE` means. `source` is a config, a run's folder, a checkpoint or an
// export. An override of model.weights wins over the weights that `source` leads to.
[[nodiscard]] Trained find_trained(const std::filesystem::path& source,
                                   const std::vector<std::string>& overrides);

}  // namespace headrace::trainer
