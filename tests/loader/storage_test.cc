#include <sys/mman.h>

#include <csignal>
#include <set>

#include "base/file.h"
#include "formats/file/dataset_access.h"
#include "formats/file/file_source.h"
#include "support/datasets.h"

namespace headrace {
namespace {

// 10,000 samples in 12 groups, sorted by their 1,000 classes.
const Dataset& sorted_dataset() {
  static const TempDir kDir;
  static const Dataset kDataset = write_dataset(
      kDir / "a.hr", {Field::label("label"), Field::bytes("blob"), Field::bytes("bulk")}, 10'000,
      [](std::int64_t i) { return Sample{i / 10, Bytes(i % 7, i), Bytes(4800)}; });
  return kDataset;
}

TEST(Storage, NoModeOrBudgetChangesTheBatches) {
  for (LoaderOptions options :
       {LoaderOptions{},
        {.shuffle = true, .indices = split(10'000, 0.05).validation},
        {.block_shuffle = true, .streams = 4},
        {.block_shuffle = true, .streams = 4, .rank = 1, .world_size = 2}}) {
    options.batch_size = 100;
    options.fields = {"label", "blob"};
    const auto contents = [&](Io io, std::int64_t budget) {
      options.io = io;
      options.memory_budget = budget;
      Loader loader(sorted_dataset(), options);
      loader.begin();  // A jump with reads under way.
      reader_of(sorted_dataset()).parts()[0]->open()->drop_from_cache(0, 1 << 30);
      return contents_of(loader);
    };
    const Bytes expected = contents(Io::kMap, 0);
    for (const std::int64_t budget : {0, 30 << 20, 12 << 20})
      EXPECT_TRUE(contents(Io::kRead, budget) == expected) << budget;
  }
}

TEST(Storage, TheDefaultModeFollowsTheBudgetAndIsReported) {
  EXPECT_THAT(Loader(sorted_dataset(), {}).describe(), testing::HasSubstr("storage: mapped"));
  EXPECT_THAT(Loader(sorted_dataset(), {.memory_budget = 20'000'000}).describe(),
              testing::HasSubstr("reading whole groups within 20 MB"));
}

TEST(Storage, ABlockShuffleMixesASortedFileAndKeepsRanksToTheirOwnGroups) {
  Indices order =
      epoch_of(sorted_dataset(), {.batch_size = 500, .fields = {"label"}, .block_shuffle = true});
  EXPECT_EQ(sorted(order), up_to(10'000));
  for (std::int64_t& sample : order) sample /= 10;
  double distinct = 0;
  for (auto batch = order.begin(); batch != order.end(); batch += 16)
    distinct += std::set(batch, batch + 16).size();
  EXPECT_GE(distinct / 625, 15.5);

  const Reader& reader = reader_of(sorted_dataset());
  std::set<const std::uint8_t*> groups;
  for (const auto sample : epoch_of(sorted_dataset(), {.batch_size = 500,
                                                       .fields = {"label"},
                                                       .block_shuffle = true,
                                                       .streams = 3,
                                                       .rank = 1,
                                                       .world_size = 3})) {
    groups.insert(reader.find(sample).group);
  }
  EXPECT_LE(groups.size(), group_starts(source_of(sorted_dataset())).size() / 3 + 2);
}

TEST(Storage, AFileThatChangesDuringARunIsAnErrorAndNeverAWrongBatch) {
  const TempDir dir;
  const auto path = dir / "a.hr";
  const std::function<void()> changes[] = {
      [&] { std::filesystem::resize_file(path, 5000); },
      [&] { save(path, file_bytes(numbered_dataset(dir / "longer.hr", 3000).path())); },
      [&] { std::filesystem::rename(numbered_dataset(dir / "other.hr", 5).path(), path); }};
  for (const Io io : {Io::kMap, Io::kRead}) {
    for (const auto& change : changes) {
      std::filesystem::remove(path);
      std::filesystem::remove(dir / "longer.hr");
      Loader loader(numbered_dataset(path, 2000),
                    {.batch_size = 10, .shuffle = true, .skip_bad_samples = true, .io = io});
      loader.begin();
      change();
      const auto go_on = [&] {
        while (const auto batch = loader.next())
          EXPECT_EQ(bytes_in((*batch)["label"]), bytes_in(batch->indices));
      };
      EXPECT_THAT(go_on, fails_with<FileError>("while in use"));
      EXPECT_THAT([&] { return loader.dataset().at(1999); }, fails_with<FileError>("a.hr"));
    }
  }
}

// So many that most hold no descriptor. Some are empty.
TEST(Storage, ManyFilesReadAlikeInEveryModeAndAChangeToAnyIsNoticed) {
  const TempDir dir;
  const auto part = [&](int number, std::int64_t size) {
    return write_dataset(dir / std::to_string(number),
                         {Field::label("label"), Field::bytes("blob")}, size,
                         [](std::int64_t i) { return Sample{i, Bytes(i % 7, i)}; })
        .path();
  };
  const std::filesystem::path kinds[] = {part(0, 0), part(1, 5), part(2, 12)};
  std::vector<std::filesystem::path> files;
  files.reserve(301);
  for (int i = 0; i < 300; ++i) files.push_back(kinds[i % 3]);
  files.push_back(part(3, 300));
  const Dataset dataset(files);
  for (LoaderOptions options :
       {LoaderOptions{.shuffle = true}, {.block_shuffle = true, .streams = 4}}) {
    options.batch_size = 50;
    EXPECT_EQ(sorted(epoch_of(dataset, options)), up_to(2000));
    Loader mapped(dataset, options);
    options.io = Io::kRead;
    Loader read(dataset, options);
    EXPECT_TRUE(contents_of(mapped) == contents_of(read));
  }
  save(files.back(), Bytes(std::filesystem::file_size(files.back())));
  EXPECT_THAT([&] { epoch_of(dataset, {.batch_size = 50}); },
              fails_with<FileError>("3: the file was"));
}

TEST(Storage, TouchingTheFileIsNoChange) {
  const TempDir dir;
  Loader loader(numbered_dataset(dir / "a.hr", 500), {});
  std::filesystem::last_write_time(
      dir / "a.hr", std::filesystem::file_time_type::clock::now() + std::chrono::hours(1));
  EXPECT_EQ(epoch_of(loader), up_to(500));
}

TEST(Storage, TheHostsOwnBusErrorReachesItsHandler) {
  GTEST_FLAG_SET(death_test_style,
                 "threadsafe");  // A new process, where ours is not yet installed.
  const auto fault = [] {
    std::signal(SIGBUS, [](int) { _exit(42); });
    const Dataset dataset("tests/golden/dataset-v1.hr");
    const void* page = mmap(nullptr, 1, PROT_READ, MAP_SHARED, fileno(std::tmpfile()), 0);
    _exit(*static_cast<const volatile char*>(page));
  };
  EXPECT_EXIT(fault(), testing::ExitedWithCode(42), "");
}

}  // namespace
}  // namespace headrace
