#include "headrace/trainer/checkpoints.h"

#include <algorithm>
#include <charconv>

#include "headrace/error.h"
#include "trainer/checkpoint/files.h"
#include "trainer/checkpoint/shard_files.h"

namespace headrace::trainer {
namespace {

namespace fs = std::filesystem;

// Those whose names end in `suffix`, newest first.
auto list(const fs::path& run_dir, std::string_view suffix = ".safetensors") {
  std::map<std::int64_t, fs::path, std::greater<>> found;
  std::error_code error;
  for (const auto& entry : fs::directory_iterator(run_dir / "checkpoints", error)) {
    const std::string name = entry.path().filename();
    if (!name.starts_with("step-")) continue;
    std::int64_t step = 0;
    const auto number = std::from_chars(name.data() + 5, name.data() + name.size(), step);
    if (number.ec == std::errc() && number.ptr == suffix) found[step] = entry.path();
  }
  if (error && error != std::errc::no_such_file_or_directory) {
    throw_file_error(run_dir / "checkpoints", "read", error.value());
  }
  return found;
}

}  // namespace

fs::path checkpoint_path(const fs::path& run_dir, std::int64_t step) {
  std::string number = std::to_string(step);
  number.insert(0, 8 - std::min<std::size_t>(number.size(), 8), '0');
  return run_dir / "checkpoints" / ("step-" + number + ".safetensors");
}

void save_checkpoint(const fs::path& run_dir, std::int64_t step, const TensorFile& file,
                     std::int64_t keep) {
  make_folder(run_dir / "checkpoints");
  for (const auto& [unused, path] : list(run_dir, ".safetensors.partial")) fs::remove(path);

  TensorFile numbered = file;
  numbered.metadata["headrace.step"] = std::to_string(step);
  numbered.metadata["headrace.version"] = kCheckpointVersion;
  numbered.write(checkpoint_path(run_dir, step));

  std::int64_t kept = 0;
  for (const auto& [other, path] : list(run_dir)) {
    if (other > step) {  // It is damaged, or the run would have resumed from it.
      for (const fs::path& part : {path, shard_folder(path)}) {
        fs::remove_all(part.string() + ".damaged");
        if (fs::exists(part)) fs::rename(part, part.string() + ".damaged");
      }
    } else if (++kept > std::max<std::int64_t>(keep, 1)) {
      fs::remove(path);
    }
  }
  for (const auto& [other, folder] : list(run_dir, ".shards")) {
    const bool replaced = other == step && !file.metadata.contains("headrace.shards");
    if (replaced || !fs::exists(checkpoint_path(run_dir, other))) fs::remove_all(folder);
  }
}

std::optional<Checkpoint> load_checkpoint(const fs::path& run_dir) {
  return load_checkpoint(run_dir, {}, /*report=*/true);
}

std::optional<Checkpoint> load_checkpoint(const fs::path& run_dir, const Extents& wanted,
                                          bool report) {
  std::vector<std::string> damage;
  for (const auto& [step, path] : list(run_dir)) {
    try {
      TensorFile file = read_with_shards(path, wanted);
      if (file.metadata["headrace.step"] == std::to_string(step)) {
        if (!report) damage.clear();
        for (const std::string& fault : damage) say(fault + ". Falling back to an older one.");
        return Checkpoint{step, path, std::move(file)};
      }
      damage.push_back(path.string() + ": not a checkpoint of this step");
    } catch (const FormatError& error) {
      damage.emplace_back(error.what());
    }
  }
  if (damage.empty()) return std::nullopt;
  throw FormatError(damage.front() + ". No checkpoint is whole; remove them to start again.");
}

TensorFile load_weights(const fs::path& source) {
  TensorFile file;
  if (fs::is_directory(source)) {
    std::optional<Checkpoint> newest = load_checkpoint(source);
    if (!newest) throw ArgumentError(source.string() + ": no checkpoint here; name a run's folder");
    file = std::move(newest->file);
  } else {
    file = read_with_shards(source);
  }
  if (auto step = file.metadata.extract("headrace.step")) {
    file.tensors = file.under("model.");
    file.metadata["step"] = step.mapped();
  }
  return file;
}

}  // namespace headrace::trainer
