// Loading in place with many threads, for the sanitizers. tests/python has the layouts.

#include "headrace/in_place.h"

#include <fmt/format.h>

#include <cstdlib>
#include <future>

#include "formats/codecs/image.h"
#include "formats/file/dataset_access.h"
#include "headrace/transforms.h"
#include "support/datasets.h"

namespace headrace {
namespace {

class InPlace : public testing::Test {
 protected:
  static constexpr int kPhotos = 24;

  InPlace() {
    setenv("HEADRACE_CACHE_DIR", (dir_ / "cache").c_str(), 1);  // NOLINT(concurrency-mt-unsafe)
    for (int i = 0; i < kPhotos; ++i) save_photo(i, /*seed=*/i);
  }
  ~InPlace() override { unsetenv("HEADRACE_CACHE_DIR"); }  // NOLINT(concurrency-mt-unsafe)

  // Large enough for a seek index.
  void save_photo(int number, std::uint64_t seed) const {
    const Array planes = noise({3, 96, 128}, seed);
    save(folder_ / fmt::format("class{}/{}.jpg", number % 3, number),
         encode_jpeg(Pixels::dense(planes.as<std::uint8_t>().data(), 3, 80, 128), 90));
  }

  [[nodiscard]] Dataset converted() const {
    import_dataset(folder_, dir_ / "photos.hr", {.writer = {.overwrite = true}});
    return dir_ / "photos.hr";
  }

  static Loader loader_of(const Dataset& dataset) {
    return {dataset,
            {.batch_size = 4, .shuffle = true, .threads = 3, .prefetch = 8},
            {RandomResizedCrop(24)}};
  }

  static Bytes two_epochs_of(const Dataset& dataset) {
    Loader loader = loader_of(dataset);
    Bytes both = contents_of(loader);
    const Bytes second = contents_of(loader);
    both.insert(both.end(), second.begin(), second.end());
    return both;
  }

  TempDir dir_;
  const std::filesystem::path folder_ = dir_ / "photos";
};

TEST_F(InPlace, LoadersThatShareAnIndexGiveTheConvertedFilesBatches) {
  const Bytes right = two_epochs_of(converted());
  const Dataset shared(folder_);
  std::vector<std::future<Bytes>> runs;
  for (const Dataset& dataset : {shared, shared, Dataset(folder_)})
    runs.push_back(std::async(std::launch::async, two_epochs_of, dataset));
  EXPECT_EQ(index_dataset(shared).bad_samples, 0);
  for (std::future<Bytes>& run : runs) EXPECT_EQ(run.get(), right);

  const Dataset indexed(folder_);
  EXPECT_EQ(two_epochs_of(indexed), right);
  EXPECT_EQ(source_of(indexed).indexing_time().count(), 0);
}

TEST_F(InPlace, TheIndexMayBeDeletedWhileItIsInUse) {
  const Bytes right = two_epochs_of(converted());
  std::future<Bytes> run = std::async(std::launch::async, two_epochs_of, Dataset(folder_));
  std::error_code ignored;
  while (run.wait_for(std::chrono::milliseconds(2)) != std::future_status::ready)
    std::filesystem::remove_all(dir_ / "cache", ignored);
  EXPECT_EQ(run.get(), right);
}

TEST_F(InPlace, EachLoaderOfADatasetSeesAChangeAtItsNextEpoch) {
  const Dataset shared(folder_);
  std::array loaders = {loader_of(shared), loader_of(shared)};
  for (Loader& loader : loaders) contents_of(loader);
  std::filesystem::rename(folder_ / "class0/0.jpg", dir_ / "replaced.jpg");
  save_photo(0, /*seed=*/99);
  Loader fresh = loader_of(converted());
  fresh.set_epoch(1);
  const Bytes right = contents_of(fresh);
  for (Loader& loader : loaders) EXPECT_EQ(contents_of(loader), right);
}

TEST_F(InPlace, AdviceNamesOptionsAndNoFlags) {
  EXPECT_THAT([&] { return open_dataset({{folder_}}, {.split = "val"}); },
              fails_with<ArgumentError>("Leave the option split out"));
}

}  // namespace
}  // namespace headrace
