#pragma once

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "base/ranks.h"
#include "headrace/trainer/batches.h"
#include "trainer/config/config.h"

namespace headrace::trainer {

// The training or the validation data of a config.
class DataSplit {
 public:
  // Nothing if the config has no such data. Throws if it cannot be read, or its pipeline not run.
  [[nodiscard]] static std::optional<DataSplit> open(const Config& config, bool validation);

  // This rank's part of each batch.
  [[nodiscard]] std::unique_ptr<Batches> batches(LoaderKind loader, Ranks ranks = {}) const;

  [[nodiscard]] const Dataset& dataset() const { return dataset_; }

  // A batch of one.
  [[nodiscard]] const Example& sample() const { return sample_; }

  // The target's class names. May be empty.
  [[nodiscard]] const std::vector<std::string>& classes() const;

 private:
  DataSplit(Dataset dataset, const Config& config, bool validation);
  [[nodiscard]] std::unique_ptr<Batches> load(const LoaderOptions& options) const;

  Dataset dataset_;
  LoaderOptions options_;
  Transforms::ByField transforms_;
  Example sample_;
  bool is_validation_;
  std::int64_t microbatch_limit_ = 0;  // Validation's batches go through the model whole.
};

// Throws ArgumentError if a label would mean one class in training and another in validation.
void check_same_classes(const DataSplit& training, const DataSplit& validation);

}  // namespace headrace::trainer
