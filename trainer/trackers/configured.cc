#include "trainer/trackers/configured.h"

#include <utility>

#include "trainer/checkpoint/files.h"

namespace headrace::trainer {
namespace {

class ConfigWriter : public Tracker {
 public:
  ConfigWriter(std::filesystem::path path, std::string yaml)
      : path_(std::move(path)), yaml_(std::move(yaml)) {}

  void start(const std::string& /*config*/, std::int64_t /*step*/,
             std::int64_t /*steps*/) override {
    write_text(path_, yaml_);
  }
  void scalars(std::int64_t /*step*/, const Scalars& /*values*/) override {}

 private:
  std::filesystem::path path_;
  std::string yaml_;
};

}  // namespace

Trackers configured_trackers(const Config& config) {
  const std::filesystem::path& dir = config.train.dir;
  Trackers trackers;
  if (config.has_tracker("log")) trackers.push_back(log_tracker());
  if (config.has_tracker("jsonl")) trackers.push_back(jsonl_tracker(dir / kMetricsFile));
  if (config.has_tracker("tensorboard"))
    trackers.push_back(tensorboard_tracker(dir / "tensorboard"));
  if (config.has_tracker("mlflow")) {
    trackers.push_back(mlflow_tracker(config.mlflow_url, config.mlflow_experiment, dir));
  }
  trackers.push_back(std::make_shared<ConfigWriter>(dir / "config.yaml", config.resolved.yaml()));
  return trackers;
}

}  // namespace headrace::trainer
