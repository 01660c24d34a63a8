#include "trainer/checkpoint/shard_files.h"

#include <ATen/ops/empty.h>
#include <c10/util/accumulate.h>

#include <nlohmann/json.hpp>

#include "headrace/error.h"
#include "trainer/checkpoint/files.h"

namespace headrace::trainer {
namespace {

std::filesystem::path shard_path(const std::filesystem::path& checkpoint, int rank) {
  return shard_folder(checkpoint) / ("rank-" + std::to_string(rank) + ".safetensors");
}

// Joins the runs that the files hold into the runs that are wanted.
class Assembly {
 public:
  explicit Assembly(const Extents& wanted) : wanted_(wanted) {}

  void add(const Tensors& tensors, const nlohmann::json& extents = {}) {
    for (const auto& [name, tensor] : tensors) {
      if (extents.contains(name)) {
        add(name, tensor, extents[name].at("shape"), extents[name].at("first"));
      } else if (wanted_.contains(name)) {
        add(name, tensor, tensor.sizes().vec(), 0);
      } else {
        joined_.emplace_back(name, tensor);
      }
    }
  }

  Tensors finish() {
    for (const auto& [name, target] : targets_) {
      if (target.filled != target.extent.count)
        throw FormatError("the shards hold only part of '" + name + "'");
    }
    return std::move(joined_);
  }

 private:
  struct Target {
    Extent extent;
    at::Tensor values;
    std::int64_t filled = 0;
  };

  void add(const std::string& name, const at::Tensor& run, const Shape& shape, std::int64_t first) {
    Target& target = targets_[name];
    if (!target.values.defined()) {
      const bool is_cut = wanted_.contains(name);
      target.extent = is_cut ? wanted_.at(name) : Extent{shape, 0, c10::multiply_integers(shape)};
      target.values = at::empty({target.extent.count}, run.options());
      joined_.emplace_back(name, is_cut ? target.values : target.values.view(shape));
    }
    const Extent& extent = target.extent;
    if (shape != extent.shape) {
      throw ArgumentError(c10::str("the checkpoint's '", name, "' has the shape ",
                                   at::IntArrayRef(shape), ", but this model's has ",
                                   at::IntArrayRef(extent.shape), "; set run.dir to a new folder"));
    }
    const std::int64_t begin = std::max(first, extent.first);
    const std::int64_t count = std::min(first + run.numel(), extent.first + extent.count) - begin;
    if (count <= 0) return;
    target.values.narrow(0, begin - extent.first, count)
        .copy_(run.view({-1}).narrow(0, begin - first, count));
    target.filled += count;
  }

  const Extents& wanted_;
  std::map<std::string, Target> targets_;
  Tensors joined_;
};

}  // namespace

std::filesystem::path shard_folder(std::filesystem::path checkpoint) {
  return checkpoint.replace_extension(".shards");
}

void save_shard(const std::filesystem::path& run_dir, const ShardName& name, const Tensors& tensors,
                const Extents& extents) {
  auto listed = nlohmann::json::object();
  for (const auto& [key, extent] : extents) {
    listed[key] = {{"shape", extent.shape}, {"first", extent.first}};
  }
  const auto path = shard_path(checkpoint_path(run_dir, name.step), name.rank);
  make_folder(path.parent_path());
  TensorFile{tensors,
             {{"headrace.step", std::to_string(name.step)},
              {"headrace.shard", c10::str(name.id, "/", name.rank)},
              {"headrace.extents", listed.dump()}}}
      .write(path);
}

void name_shards(TensorFile& head, std::int64_t id, int ranks) {
  head.metadata["headrace.shards"] =
      nlohmann::json{{"id", std::to_string(id)}, {"ranks", ranks}}.dump();
}

TensorFile read_with_shards(const std::filesystem::path& path, const Extents& wanted) try {
  TensorFile head = TensorFile::read(path);
  if (head.metadata.contains("headrace.shard")) {
    throw ArgumentError(path.string() + " is one rank's shard; name the run's folder");
  }
  // Not a FormatError, or a run would set the file aside as damaged.
  if (const auto version = head.metadata.extract("headrace.version");
      version && version.mapped() != kCheckpointVersion) {
    throw ArgumentError(c10::str(path.string(), " is a checkpoint of version ", version.mapped(),
                                 "; it needs a newer Headrace"));
  }
  Assembly assembly(wanted);
  assembly.add(std::exchange(head.tensors, {}));
  if (const auto entry = head.metadata.extract("headrace.shards")) {
    const auto shards = nlohmann::json::parse(entry.mapped());
    for (int rank = 0; rank < shards.at("ranks").get<int>(); ++rank) {
      const auto file = shard_path(path, rank);
      if (!std::filesystem::exists(file)) throw FormatError(file.string() + " is missing");
      TensorFile shard = TensorFile::read(file);
      if (shard.metadata["headrace.shard"] !=
          c10::str(shards.at("id").get<std::string>(), "/", rank)) {
        throw FormatError(file.string() + " belongs to another checkpoint");
      }
      assembly.add(shard.tensors, nlohmann::json::parse(shard.metadata["headrace.extents"]));
    }
  }
  head.tensors = assembly.finish();
  return head;
} catch (const nlohmann::json::exception&) {
  throw FormatError(path.string() + ": its list of shards is damaged");
}

}  // namespace headrace::trainer
