// A loader that leaves its images to the GPU against one that does not, through the stand-in
// driver.

#include <array>
#include <cstdint>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "cuda_stand_in/test_gpu.h"
#include "formats/codecs/jpeg/indexed_decoder.h"
#include "headrace/transforms.h"
#include "loader/loader_access.h"
#include "support/photos.h"
#include "transforms/run/gpu_batch.h"

namespace headrace {
namespace {

// What TorchLoader does, with the images copied back into the Batch.
class DecodingLoader {
 public:
  DecodingLoader(const Dataset& dataset, const LoaderOptions& options, const Transforms& ops)
      : loader(dataset, options, ops) {
    LoaderAccess::decode_on_gpu(loader);
  }

  std::optional<Batch> next() {
    while (std::optional<FinishedBatch> finished = LoaderAccess::next(loader)) {
      const std::vector<std::int64_t> damaged = decode(*finished->gpu, finished->batch);
      gpu_.free_all();
      if (damaged.empty()) return std::move(finished->batch);
      LoaderAccess::report_damage(loader, damaged);
    }
    return std::nullopt;
  }

  Loader loader;

 private:
  std::vector<std::int64_t> decode(const GpuBatch& work, Batch& batch) {
    std::vector<Array> arrays;
    std::vector<gpu::Address> addresses;
    for (const GpuTensor& tensor : work.tensors()) {
      arrays.emplace_back(tensor.dtype, tensor.shape);
      addresses.push_back(gpu_.allocate(arrays.back().size_bytes()).address);
    }
    const auto launch = work.launch(gpu_.device, gpu_.pinned(work.staged_bytes()),
                                    gpu_.allocate(work.workspace_bytes()), addresses, gpu_.stream);
    std::vector<std::int64_t> damaged = work.wait(*launch);
    if (!damaged.empty()) return damaged;

    std::vector<std::uintptr_t> copies;
    std::vector<std::size_t> listed(batch.columns.size());
    for (std::size_t i = 0; i < arrays.size(); ++i) {
      const Array& array = arrays[i];
      std::ranges::copy(gpu_.read({addresses[i], array.size_bytes()}),
                        array.as<std::uint8_t>().begin());
      copies.push_back(reinterpret_cast<std::uintptr_t>(array.data()));
      const std::size_t place = work.tensors()[i].column;
      Column& column = batch.columns[place];
      (column.samples.empty() ? column.values : column.samples[listed[place]++]) = array;
    }
    if (work.is_checked()) work.check(copies);
    return {};
  }

  gpu::TestGpu gpu_;
};

std::vector<std::pair<Shape, Bytes>> all_arrays_of(const Batch& batch) {
  std::vector<Array> arrays = {batch.indices};
  for (const Column& column : batch.columns) {
    arrays.insert(arrays.end(), {column.values, column.shapes});
    arrays.insert(arrays.end(), column.samples.begin(), column.samples.end());
  }
  std::vector<std::pair<Shape, Bytes>> all;
  all.reserve(arrays.size());
  for (const Array& array : arrays) all.emplace_back(array.shape(), bytes_in(array));
  return all;
}

// Returns the stats of the loader that decodes on the GPU.
LoaderStats expect_the_cpus_batches(const Dataset& dataset, const LoaderOptions& options,
                                    const Transforms& ops) {
  DecodingLoader on_gpu(dataset, options, ops);
  Loader on_cpu(dataset, options, ops);
  for (const Batch& wanted : on_cpu) {
    EXPECT_TRUE(all_arrays_of(on_gpu.next().value()) == all_arrays_of(wanted)) << on_cpu.describe();
    EXPECT_EQ(on_gpu.loader.state(), on_cpu.state());
  }
  EXPECT_FALSE(on_gpu.next());
  return on_gpu.loader.stats();
}

template <typename T>
T one_of(Random& random, const std::vector<T>& choices) {
  return choices[random.below(std::ssize(choices))];
}

void add_random_ops(int most, Random& random, std::vector<Op>& ops) {
  for (auto count = random.below(most + 1); count > 0; --count) {
    const auto filter = one_of<std::string>(random, {"bilinear", "bicubic", "nearest"});
    const auto mode = one_of<std::string>(random, {"constant", "edge", "reflect", "symmetric"});
    const int side = 10 + static_cast<int>(random.below(50));
    const int margin = side / 10;
    ops.push_back(one_of<Op>(
        random, {RandomResizedCrop(side, {0.08, 1.0}, {0.5, 2.0}, filter), Resize(side, filter),
                 RandomCrop(side, 3, true, 99), CenterCrop(side), Pad(margin, 77, mode),
                 RandomHorizontalFlip(), RandomVerticalFlip(), RandomSolarize(100),
                 ColorJitter(0.5), RandomGrayscale(0.5), Grayscale(1), Cutout(9, 2, 200)}));
  }
}

std::vector<Op> random_pipeline(Collate collate, Random& random) {
  const auto add_own_ops = [&](std::vector<Op>& ops) {
    add_random_ops(3, random, ops);
    if (collate != Collate::kStack) return;
    const int side = 8 + static_cast<int>(random.below(20));
    ops.push_back(random.below(2) == 0 ? CenterCrop(side) : RandomResizedCrop(side));
  };
  std::vector<Op> ops;
  if (random.below(3) == 0) {
    add_random_ops(1, random, ops);
    std::array<std::vector<Op>, 2> views = {{{RandomInvert()}, {}}};
    for (std::vector<Op>& view : views) add_own_ops(view);
    ops.push_back(Views({Compose(views[0]), Compose(views[1])}));
  } else {
    add_own_ops(ops);
  }
  const auto dtype =
      one_of<DType>(random, {DType::kUInt8, DType::kFloat32, DType::kFloat16, DType::kBFloat16});
  const bool is_float = dtype != DType::kUInt8;
  if (is_float) ops.insert(ops.end(), {ToTensor(), Normalize(0.45, 0.22), ToDtype(dtype)});
  if (random.below(2) == 0) ops.push_back(ChannelsLast());
  if (is_float && random.below(2) == 0) ops.push_back(Cutout(8, 2, "random"));
  if (collate != Collate::kStack) return ops;
  if (is_float && random.below(2) == 0) ops.push_back(MixUp());
  if (random.below(2) == 0) ops.push_back(CutMix());
  return ops;
}

TEST(GpuLoader, RandomPipelinesGiveTheCpusBatches) {
  const TempDir dir;
  const Dataset dataset = photo_dataset(dir / "a.hr", 13);
  for (std::uint64_t seed = 0; seed < 40; ++seed) {
    Random random(seed);
    const LoaderOptions options{
        .batch_size = one_of<int>(random, {1, 4, 10}),
        .shuffle = true,
        .seed = seed,
        .threads = 2,
        .prefetch = 2,
        .fast_decode = random.below(4) == 0,
        .collate = one_of<Collate>(
            random, {Collate::kStack, Collate::kStack, Collate::kPad, Collate::kList})};
    gpu::TestGpu::set_order(static_cast<int>(seed));
    expect_the_cpus_batches(dataset, options, random_pipeline(options.collate, random));
  }
}

TEST(GpuLoader, ADamagedStreamIsNamedOrReplacedAsOnTheCpu) {
  const Bytes sound = photo(9);
  Bytes index;
  ImageDecoder().inspect(sound, &index);
  if (!jpeg::IndexedDecoder::covers({sound, index}))
    GTEST_SKIP() << "with no SIMD target the CPU uses libjpeg, which treats damage otherwise";

  const TempDir dir;
  photo_dataset(dir / "a.hr", 24);
  damage_stream(dir / "a.hr", 9);
  damage_stream(dir / "a.hr", 10);
  const Dataset dataset(dir / "a.hr");
  const std::vector ops = {RandomResizedCrop(16)};

  DecodingLoader failing(dataset, {.batch_size = 12}, ops);
  EXPECT_THAT([&] { failing.next(); }, fails_with<FormatError>("name-9"));
  EXPECT_EQ(failing.next().value().indices.as<std::int64_t>()[0], 12);

  const LoaderStats stats =
      expect_the_cpus_batches(dataset, {.batch_size = 12, .skip_bad_samples = true}, ops);
  EXPECT_EQ(stats.batches, 2);
  EXPECT_EQ(stats.samples, 24);
  EXPECT_EQ(stats.skipped, 2);
}

TEST(GpuLoader, APlainLoopIsRefusedSinceItWouldLackTheImages) {
  const TempDir dir;
  DecodingLoader on_gpu(photo_dataset(dir / "a.hr", 1), {}, {});
  EXPECT_THAT([&] { on_gpu.loader.next(); }, fails_with<ArgumentError>("TorchLoader"));
}

}  // namespace
}  // namespace headrace
