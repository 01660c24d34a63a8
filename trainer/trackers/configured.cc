#include "trainer/trackers/configured.h"

#include <algorithm>

#include "trainer/checkpoint/files.h"
#include "trainer/report.h"

namespace headrace::trainer {
namespace {

class RunFiles : public Tracker {
 public:
  RunFiles(std::filesystem::path dir, std::string yaml, bool report)
      : dir_(std::move(dir)), yaml_(std::move(yaml)), report_(report) {}

  void start(const std::string& /*config*/, std::int64_t /*step*/,
             std::int64_t /*steps*/) override {
    write_text(dir_ / "config.yaml", yaml_);
  }
  void scalars(std::int64_t /*step*/, const Scalars& /*values*/) override {}
  void finish(std::int64_t /*step*/, Outcome /*outcome*/, const Scalars& /*summary*/) override {
    if (report_) write_text(dir_ / "report.html", html_report({dir_}));
  }

 private:
  std::filesystem::path dir_;
  std::string yaml_;
  bool report_;
};

}  // namespace

Trackers configured_trackers(const Config& config) {
  const auto wants = [&](const char* name) {
    return std::ranges::count(config.trackers, name) > 0;
  };
  const std::filesystem::path& dir = config.train.dir;
  Trackers trackers;
  if (wants("log")) trackers.push_back(log_tracker());
  if (wants("jsonl")) trackers.push_back(jsonl_tracker(dir / kMetricsFile));
  if (wants("tensorboard")) trackers.push_back(tensorboard_tracker(dir / "tensorboard"));
  if (wants("mlflow")) {
    trackers.push_back(mlflow_tracker(config.mlflow_url, config.mlflow_experiment, dir));
  }
  trackers.push_back(std::make_shared<RunFiles>(dir, config.resolved.yaml(), wants("jsonl")));
  return trackers;
}

}  // namespace headrace::trainer
