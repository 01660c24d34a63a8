#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "headrace/dataset.h"
#include "headrace/import.h"
#include "headrace/op.h"

namespace headrace::bench {

// One batch of any loader: float32 N×C×H×W, and each sample's index in the dataset.
struct Output {
  Array images;
  std::vector<std::int64_t> indices;
};

// The work that every loader is given.
struct Workload {
  Dataset dataset;
  std::string name;
  std::string field;
  std::vector<Op> ops;
  std::vector<double> mean;
  std::vector<double> std;
  std::int64_t batch_size = 0;
  int padding = 0;  // If not 0, a random crop with this padding and a flip.
  bool resizes = false;
  ImportOptions source;  // What a rival has to open the dataset with.
};

// The names of the workloads that suit the dataset.
std::vector<std::string> workloads_for(const Dataset& dataset);

// A `batch_size` of 0 is the workload's usual one.
Workload make_workload(const Dataset& dataset, const std::string& name, std::int64_t batch_size);

// Throws Error unless `output` is a batch of this workload. Returns what it has shown, in words.
std::string check_output(const Workload& workload, const Output& output);

}  // namespace headrace::bench
