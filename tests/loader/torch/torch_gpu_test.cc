// The Feed decodes through the stand-in driver. It is apart from torch_test, which also runs on a
// real GPU, and so must not link that driver.

#include <ATen/ops/from_blob.h>

#include <bit>
#include <memory>
#include <set>
#include <utility>
#include <vector>

#include "cuda_stand_in/test_gpu.h"
#include "headrace/torch.h"
#include "loader/torch/feed.h"
#include "support/photos.h"

namespace headrace {
namespace {

// The stand-in's device memory has a host address, so its tensors are ordinary ones.
class StandInAccelerator : public ComputingAccelerator {
 public:
  at::Tensor pinned(std::int64_t bytes) override {
    return at::from_blob(gpu_.pinned(bytes).data(), {bytes}, at::kByte);
  }

  at::Tensor empty(at::IntArrayRef shape, at::ScalarType type) override {
    const std::size_t bytes = c10::multiply_integers(shape) * c10::elementSize(type);
    auto* const memory = std::bit_cast<void*>(gpu_.allocate(bytes).address);
    return at::from_blob(memory, shape, type);
  }

  at::Tensor send(const at::Tensor& host) override { return host.clone(); }
  void receive(const at::Tensor& sent) override { received.insert(sent.data_ptr()); }
  [[nodiscard]] int index() const override { return 0; }
  [[nodiscard]] void* side_stream() const override { return gpu_.stream; }

  std::set<const void*> received;

 private:
  gpu::TestGpu gpu_;
};

std::vector<at::Tensor> all_tensors_of(const TorchBatch& batch) {
  std::vector<at::Tensor> all;
  for (std::size_t i = 0; i < batch.tensors.size(); ++i) {
    if (batch.tensors[i].defined()) all.push_back(batch.tensors[i]);
    all.insert(all.end(), batch.lists[i].begin(), batch.lists[i].end());
  }
  return all;
}

void expect_the_cpus_tensors(const Dataset& dataset, const LoaderOptions& options,
                             const Transforms& ops) {
  auto owned = std::make_unique<StandInAccelerator>();
  const StandInAccelerator& accelerator = *owned;
  Feed feed(std::move(owned));
  Loader loader(dataset, feed.adjust(options), ops);
  feed.attach(loader);
  TorchLoader on_cpu(dataset, options, ops);
  for (const int epoch : {0, 0, 1}) {  // The second drops a batch that may be on its way.
    on_cpu.set_epoch(epoch);
    loader.set_epoch(epoch);
    for (const TorchBatch& batch : on_cpu) {
      const std::vector<at::Tensor> wanted = all_tensors_of(batch);
      const std::vector<at::Tensor> found = all_tensors_of(feed.next(loader).value());
      ASSERT_EQ(found.size(), wanted.size());
      for (std::size_t i = 0; i < found.size(); ++i) {
        EXPECT_TRUE(found[i].equal(wanted[i]));
        EXPECT_TRUE(accelerator.received.contains(found[i].data_ptr()));
      }
    }
  }
}

TEST(TorchGpu, StackedPaddedAndListedImagesAreTheCpus) {
  const TempDir dir;
  const Dataset dataset = photo_dataset(dir / "a.hr", 11);
  expect_the_cpus_tensors(dataset, {.batch_size = 4, .shuffle = true},
                          {RandomResizedCrop(16), ToTensor(), MixUp()});
  for (const Collate collate : {Collate::kPad, Collate::kList}) {
    expect_the_cpus_tensors(dataset, {.batch_size = 4, .collate = collate},
                            {Resize(12), ToTensor(), ToDtype(DType::kFloat16)});
  }
}

TEST(TorchGpu, ADamagedSampleIsReplacedAsOnTheCpu) {
  const TempDir dir;
  photo_dataset(dir / "a.hr", 20);
  damage_stream(dir / "a.hr", 9);
  expect_the_cpus_tensors(dir / "a.hr", {.batch_size = 10, .skip_bad_samples = true},
                          {RandomResizedCrop(16)});
}

TEST(TorchGpu, AGpuThatDiffersFromTheCpuIsFoundOut) {
  const TempDir dir;
  const Dataset dataset = photo_dataset(dir / "a.hr", 2);
  setenv("CUDA_STAND_IN_FAULT", "wrong_value", /*overwrite=*/1);
  EXPECT_THAT([&] { expect_the_cpus_tensors(dataset, {}, {CenterCrop(8)}); },
              fails_with<Error>("the GPU's image differs"));
  unsetenv("CUDA_STAND_IN_FAULT");
}

TEST(TorchGpu, DecodingNeedsACudaDevice) {
  const TempDir dir;
  const Dataset dataset = photo_dataset(dir / "a.hr", 1);
  EXPECT_THAT([&] { TorchLoader(dataset, {}, {}, {.decode = Decode::kGpu}); },
              fails_with<ArgumentError>("at::kCUDA"));
}

}  // namespace
}  // namespace headrace
