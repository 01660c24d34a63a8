#include "trainer/config/trained.h"

#include <algorithm>
#include <utility>

#include "headrace/error.h"
#include "headrace/trainer/checkpoints.h"

namespace headrace::trainer {
namespace {

Trained trained_from(Config config, const std::filesystem::path& path, const TensorFile& file) {
  std::string origin = path.string();
  if (file.metadata.contains("step")) origin += ", step " + file.metadata.at("step");
  return {std::move(config), file.tensors, origin};
}

// The config's own run, if it has one. Its model.weights are then only where that run started.
Trained trained_by_config(Config config, bool weights_are_overridden) {
  const bool has_run = std::filesystem::exists(config.train.dir / "checkpoints");
  if (!has_run && config.weights.empty()) {
    throw ArgumentError(config.train.dir.string() +
                        " has no checkpoint; train first, or set model.weights");
  }
  std::filesystem::path path = config.train.dir;
  if (!config.weights.empty() && (weights_are_overridden || !has_run)) path = config.weights;
  return trained_from(std::move(config), path, load_weights(path));
}

}  // namespace

Trained find_trained(const std::filesystem::path& source,
                     const std::vector<std::string>& overrides) {
  const bool weights_are_overridden = std::ranges::any_of(
      overrides, [](const std::string& text) { return text.starts_with("model.weights="); });
  if (source.extension() == ".yaml" || source.extension() == ".yml") {
    return trained_by_config(read_config(source, overrides), weights_are_overridden);
  }

  const TensorFile file = load_weights(source);
  if (!file.metadata.contains("config")) {
    throw ArgumentError(source.string() +
                        " holds no config; use 'headrace eval CONFIG.yaml model.weights=FILE'");
  }
  Config config =
      make_config(Setting::parse(file.metadata.at("config"), source.string()), overrides);
  if (weights_are_overridden) return trained_by_config(std::move(config), weights_are_overridden);
  return trained_from(std::move(config), source, file);
}

}  // namespace headrace::trainer
