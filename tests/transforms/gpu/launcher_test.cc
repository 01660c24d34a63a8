// The host's side: staging, the launcher and the driver's errors.

#include <sys/wait.h>
#include <unistd.h>

#include <cstdlib>
#include <thread>
#include <vector>

#include "random_crop.h"
#include "support/support.h"

namespace headrace::gpu {
namespace {

// Sets one of the stand-in's variables for a scope.
class StandInSetting {
 public:
  StandInSetting(const std::string& name, const std::string& value)
      : name_("CUDA_STAND_IN_" + name) {
    setenv(name_.c_str(), value.c_str(), /*overwrite=*/1);
  }
  StandInSetting(const StandInSetting&) = delete;
  StandInSetting& operator=(const StandInSetting&) = delete;
  ~StandInSetting() { unsetenv(name_.c_str()); }

 private:
  std::string name_;
};

class GpuLauncher : public testing::Test {
 protected:
  static constexpr Rect kRegion{8, 16, 16, 24};
  static constexpr std::size_t kImageBytes = 3 * 16 * 24;

  void record(int slot) {
    SampleWork& sample = work_.start_sample(slot);
    sample.write(sample.decode(jpeg_.encoded(), kRegion, 3), {{16}, {24}}, nullptr,
                 {.channels_last = true}, {}, {0, slot * kImageBytes});
  }

  [[nodiscard]] Bytes expected(int samples) const {
    ReferenceImage whole;
    EXPECT_TRUE(reference_decode(jpeg_.bytes, 1, whole));
    const Bytes one = whole.crop(kRegion);
    Bytes all;
    for (int i = 0; i < samples; ++i) all.insert(all.end(), one.begin(), one.end());
    return all;
  }

  // Of one sample, into `output_`.
  std::unique_ptr<Launch> launch_one(std::span<std::uint8_t> pinned) {
    work_.start(1, pinned);
    record(0);
    const DeviceSpan workspace = gpu_.allocate(work_.workspace_bytes(0));
    return gpu_.device.launch(work_, {pinned, workspace, {&output_, 1}}, gpu_.stream);
  }

  TestJpeg jpeg_ = TestJpeg::indexed(make_jpeg({}), 2);
  TestGpu gpu_;
  BatchWork work_;
  DeviceSpan output_ = gpu_.allocate(kImageBytes);
  std::span<std::uint8_t> pinned_ = gpu_.pinned(1 << 16);
};

TEST(GpuDriver, TheErrorSaysWhatIsMissing) {
  const auto open = [] { const Device device(0); };
  {
    const StandInSetting version("VERSION", "11040");
    EXPECT_THAT(check_driver,
                fails_with<Error>("too old to decode on the GPU: it supports CUDA 11.4"));
  }
  {
    const StandInSetting devices("DEVICES", "0");
    EXPECT_THAT(check_driver, fails_with<Error>("finds no GPU"));
  }
  {
    const StandInSetting capability("CAPABILITY", "61");
    EXPECT_THAT(open, fails_with<Error>("no kernels for the architecture of the stand-in GPU, "
                                        "whose compute capability is 6.1"));
  }
  EXPECT_THAT([] { const Device device(3); }, fails_with<Error>("cuda:3"));
  EXPECT_NO_THROW(open());
}

TEST(GpuDriver, ALaterArchitectureGetsThePtx) {
  const StandInSetting capability("CAPABILITY", "200");
  EXPECT_NO_THROW(Device{0});
}

TEST_F(GpuLauncher, ThreadsStageAtOnceIntoPinnedMemoryOfAnySize) {
  constexpr int kSamples = 8;
  for (const std::size_t pinned_bytes : {16, 5000, 100'000}) {
    const std::span<std::uint8_t> first = gpu_.pinned(pinned_bytes);
    work_.start(kSamples, first);
    {
      std::vector<std::jthread> threads;
      threads.reserve(kSamples);
      for (int slot = 0; slot < kSamples; ++slot) {
        threads.emplace_back([this, slot] {
          record(slot);
          record(slot);  // As when a damaged sample is replaced.
        });
      }
    }
    const std::size_t staged = work_.staged_bytes();
    const DeviceSpan output = gpu_.allocate(kSamples * kImageBytes);
    const Memory memory{staged <= pinned_bytes ? first : gpu_.pinned(staged),
                        gpu_.allocate(work_.workspace_bytes(SIZE_MAX)),
                        {&output, 1}};
    EXPECT_THAT(gpu_.device.launch(work_, memory, gpu_.stream)->wait(), testing::IsEmpty());
    EXPECT_EQ(gpu_.read(output), expected(kSamples)) << pinned_bytes;
  }
}

TEST_F(GpuLauncher, SamplesTakeTurnsWithinTheBudget) {
  work_.start(20, {});
  for (int slot = 0; slot < 20; ++slot) record(slot);
  const std::size_t smallest = work_.workspace_bytes(0);
  const std::size_t largest = work_.workspace_bytes(SIZE_MAX);
  const std::size_t between = (smallest + largest) / 2;
  EXPECT_LT(smallest, largest / 2);
  EXPECT_EQ(work_.workspace_bytes(between), between);
  EXPECT_EQ(gpu_.run(work_, 20 * kImageBytes, 0).output, expected(20));
  EXPECT_EQ(gpu_.run(work_, 20 * kImageBytes, between).output, expected(20));
}

TEST_F(GpuLauncher, OnlyTheBytesUnderTheRegionAreStaged) {
  Bytes with_video = make_jpeg({320, 320});
  const std::size_t jpeg_bytes = with_video.size();
  with_video.resize(jpeg_bytes + 1'000'000);
  const TestJpeg jpeg = TestJpeg::indexed(with_video, 2);
  work_.start(1, {});
  work_.sample(0).decode(jpeg.encoded(), {240, 240, 80, 80}, 3);
  EXPECT_LT(work_.staged_bytes(), jpeg_bytes / 6);
}

TEST_F(GpuLauncher, AnIndexThatPointsAstrayIsRefusedOnTheHost) {
  jpeg_.index[8 * 6 + 3] |= 0x40;  // The highest bit of the position of an entry under the region.
  jpeg::SeekIndex::seal(jpeg_.index, jpeg::parse_header(jpeg_.bytes)->scan);
  work_.start(1, {});
  EXPECT_THAT([&] { record(0); }, fails_with<FormatError>("damaged"));
}

TEST_F(GpuLauncher, ALaunchDoesNotWaitButItsDestructorDoes) {
  std::unique_ptr<Launch> launch = launch_one(pinned_);
  EXPECT_FALSE(launch->is_finished());
  const auto free_pinned = [&] { return cuMemFreeHost(pinned_.data()); };
  EXPECT_EQ(gpu_.in_context(free_pinned), CUDA_ERROR_ILLEGAL_STATE);
  launch.reset();
  std::ranges::fill(pinned_, 0xff);
  EXPECT_EQ(gpu_.read(output_), expected(1));
}

TEST_F(GpuLauncher, ItLeavesNoContextCurrentEvenIfTheDriverRefuses) {
  Bytes pageable(1 << 16);
  EXPECT_THAT([&] { launch_one(pageable); }, fails_with<Error>("CUDA_ERROR_INVALID_VALUE"));
  EXPECT_THAT(launch_one(pinned_)->wait(), testing::IsEmpty());
  EXPECT_EQ(cuStreamSynchronize(gpu_.stream), CUDA_ERROR_INVALID_CONTEXT);
}

TEST_F(GpuLauncher, AFailedKernelIsAnError) {
  const StandInSetting fault("FAULT", "launch");
  const std::unique_ptr<Launch> launch = launch_one(pinned_);
  EXPECT_THAT([&] { return launch->wait(); }, fails_with<Error>("CUDA_ERROR_LAUNCH_FAILED"));
}

TEST_F(GpuLauncher, AForkedChildGetsAnErrorAndMayDropItsParentsLaunch) {
  std::unique_ptr<Launch> launch = launch_one(pinned_);
  const pid_t child = fork();
  if (child == 0) {
    const bool refuses =
        testing::Value([&] { return launch->wait(); }, fails_with<Error>("fork")) &&
        testing::Value(check_driver, fails_with<Error>("spawn"));
    launch.reset();
    _exit(refuses ? 0 : 1);
  }
  int status = -1;
  waitpid(child, &status, 0);
  EXPECT_EQ(status, 0);
  EXPECT_THAT(launch->wait(), testing::IsEmpty());
}

TEST_F(GpuLauncher, TheComparisonNoticesOneWrongValue) {
  const StandInSetting fault("FAULT", "wrong_value");
  Random random(1);
  const Crop crop = draw_crop(jpeg_, random, 20);
  EXPECT_THAT(CropComparer().differing({&crop, 1}), testing::ElementsAre(0));
}

}  // namespace
}  // namespace headrace::gpu
