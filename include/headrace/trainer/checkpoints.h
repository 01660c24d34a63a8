#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>

#include "headrace/trainer/tensors.h"

namespace headrace::trainer {

struct Checkpoint {
  std::int64_t step = 0;
  std::filesystem::path path;
  TensorFile file;
};

// Writes RUN_DIR/checkpoints/step-N.safetensors, atomic and synced, and only then removes all but
// the newest `keep`. One process at a time may save to a folder.
void save_checkpoint(const std::filesystem::path& run_dir, std::int64_t step,
                     const TensorFile& file, std::int64_t keep);

// Reads the newest checkpoint that is whole, and joins any shards. Each damaged one is reported on
// standard error. Returns nothing if there is none, and throws FormatError if all are damaged.
[[nodiscard]] std::optional<Checkpoint> load_checkpoint(const std::filesystem::path& run_dir);

// A model's weights and the metadata, from a run's folder, a checkpoint or any safetensors file.
[[nodiscard]] TensorFile load_weights(const std::filesystem::path& source);

}  // namespace headrace::trainer
