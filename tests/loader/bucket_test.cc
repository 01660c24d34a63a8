// A remote .hr file from a server in this process, so that the sanitizers see the whole path.
// tests/python/test_remote.py has the real servers.

#include <atomic>
#include <cstdlib>
#include <map>
#include <optional>
#include <thread>

#include "formats/file/dataset_access.h"
#include "support/datasets.h"
#include "support/loopback_server.h"

namespace headrace {
namespace {

using Reply = LoopbackServer::Reply;

// 240 samples in three groups.
const Dataset& three_groups() {
  static const TempDir kDir;
  static const Dataset kDataset = write_dataset(
      kDir / "a.hr", {Field::label("label"), Field::bytes("blob"), Field::bytes("bulk")}, 240,
      [](std::int64_t i) { return Sample{i, Bytes(i % 7, i), Bytes(40'000)}; });
  return kDataset;
}

// NOLINTBEGIN(concurrency-mt-unsafe)
class Bucket : public testing::Test {
 protected:
  Bucket() {
    set_variable("no_proxy", "127.0.0.1");
    set_variable("HEADRACE_CACHE_DIR", cache_ / "blocks");
    set_variable("HEADRACE_CACHE_SIZE", "0");
  }
  ~Bucket() override {
    for (const auto& [name, value] : variables_before_) {
      if (value) {
        setenv(name.c_str(), value->c_str(), 1);
      } else {
        unsetenv(name.c_str());
      }
    }
  }

  void set_variable(const std::string& name, const std::string& value) {
    const char* old = std::getenv(name.c_str());
    variables_before_.try_emplace(name,
                                  old != nullptr ? std::optional<std::string>(old) : std::nullopt);
    setenv(name.c_str(), value.c_str(), 1);
  }

  // Only groups are this large.
  void reply_to_groups(const std::function<Reply(std::size_t offset)>& choose) {
    server_.set_chooser([choose](std::size_t offset, std::size_t size) {
      return size > 100'000 ? choose(offset) : Reply::kSend;
    });
  }

  static Bytes epoch_contents(const Dataset& dataset, LoaderOptions options) {
    options.fields = {"label", "blob"};
    Loader loader(dataset, options);
    return contents_of(loader);
  }

  std::atomic<int> requests_ = 0;
  LoopbackServer server_{file_bytes(three_groups().path())};

 private:
  TempDir cache_;
  std::map<std::string, std::optional<std::string>> variables_before_;
};
// NOLINTEND(concurrency-mt-unsafe)

TEST_F(Bucket, GivesTheLocalBatchesWithAnyCacheAndBudget) {
  const std::pair<const char*, LoaderOptions> cases[] = {
      {"0", {.block_shuffle = true, .streams = 2}},
      {"0", {.shuffle = true, .prefetch = 8, .memory_budget = 1}},
      {"1GB", {.shuffle = true, .memory_budget = 1}},
      {"5MB", {.bucket_by = "blob", .rank = 1, .world_size = 2}}};
  for (auto [cache, options] : cases) {
    set_variable("HEADRACE_CACHE_SIZE", cache);
    options.batch_size = 40;
    options.threads = 8;
    EXPECT_TRUE(epoch_contents(server_.url(), options) == epoch_contents(three_groups(), options))
        << cache;
  }
}

TEST_F(Bucket, FetchesAGroupAgainThatWasDamagedOnItsWay) {
  reply_to_groups([&](std::size_t) { return requests_++ == 1 ? Reply::kCorrupt : Reply::kSend; });
  const LoaderOptions options{.batch_size = 40};
  EXPECT_TRUE(epoch_contents(server_.url(), options) == epoch_contents(three_groups(), options));
  EXPECT_EQ(requests_, 4);
}

TEST_F(Bucket, ARefusalLosesNoBatch) {
  Loader loader(server_.url(), {.batch_size = 40, .threads = 4, .fields = {"label"}});
  reply_to_groups([](std::size_t offset) { return offset > 64 ? Reply::kRefuse : Reply::kSend; });
  Indices labels;
  const auto go_on = [&] {
    while (const auto batch = loader.next()) {
      for (const std::int64_t label : (*batch)["label"].as<std::int64_t>()) labels.push_back(label);
    }
  };
  EXPECT_THAT(go_on, fails_with<FileError>("data.hr"));
  server_.set_chooser(nullptr);
  go_on();
  EXPECT_EQ(labels, up_to(240));
}

TEST_F(Bucket, ALoaderEndsWhileItsServerStalls) {
  Loader loader(server_.url(), {.batch_size = 40});
  reply_to_groups([&](std::size_t) {
    ++requests_;
    return Reply::kStall;
  });
  const auto give_up_once_stalled = [&] {
    if (requests_ > 0) throw Error("gave up");
  };
  EXPECT_THAT([&] { loader.next(give_up_once_stalled); }, fails_with<Error>("gave up"));
  EXPECT_EQ(epoch_of(three_groups(), {.batch_size = 40, .fields = {"label"}}), up_to(240));
}

TEST_F(Bucket, ADatasetReadsInOrderWithNoCacheAndFromManyThreads) {
  const Dataset dataset(server_.url());
  reply_to_groups([&](std::size_t) {
    ++requests_;
    return Reply::kSend;
  });
  const auto read_every = [&](std::int64_t step) {
    for (std::int64_t i = 0; i < dataset.size(); i += step) {
      EXPECT_EQ(std::get<std::int64_t>(dataset.stored(i, "label")), i);
      EXPECT_EQ(dataset.name(i), "name-" + std::to_string(i));
    }
  };
  read_every(1);
  EXPECT_EQ(requests_, std::ssize(group_starts(source_of(dataset))));
  std::thread other(read_every, 60);
  read_every(70);
  other.join();
}

}  // namespace
}  // namespace headrace
