#include <cstdlib>

#include "base/numbers.h"
#include "base/ranks.h"
#include "base/resources.h"
#include "support/datasets.h"

namespace headrace {
namespace {

class Variables {
 public:
  Variables(std::initializer_list<std::pair<const char*, const char*>> values) : values_(values) {
    for (const auto& [name, value] : values_) setenv(name, value, 1);
  }
  ~Variables() {
    for (const auto& [name, value] : values_) unsetenv(name);
  }

 private:
  std::vector<std::pair<const char*, const char*>> values_;
};

void save_text(const std::filesystem::path& path, const std::string& text) {
  save(path, {text.begin(), text.end()});
}

TEST(Numbers, EveryFloat16SurvivesTheTripThroughFloat32) {
  for (std::uint32_t bits = 0; bits <= 0xffff; ++bits) {
    if ((bits & 0x7fff) > 0x7c00) continue;  // NaN.
    const auto half = static_cast<std::uint16_t>(bits);
    float value = 0;
    convert_numbers(DType::kFloat16, &half, DType::kFloat32, &value, 1);
    ASSERT_EQ(to_float16(value), half);
  }
  EXPECT_EQ(to_float16(2049), to_float16(2048));  // A tie goes to the even side.
  EXPECT_EQ(to_float16(2051), to_float16(2052));
  EXPECT_EQ(to_bfloat16(257), to_bfloat16(256));
}

TEST(Numbers, AnIntegerThatDoesNotFitIsAnError) {
  const std::int64_t large = std::int64_t{1} << 31;
  std::int32_t out = 0;
  EXPECT_THAT([&] { convert_numbers(DType::kInt64, &large, DType::kInt32, &out, 1); },
              fails_with<ArgumentError>("2147483648 does not fit in int32"));
}

TEST(Cores, FollowTheTightestQuotaAboveTheProcess) {
  const TempDir dir;
  save_text(dir / "v2", "0::/pod/job\n");
  save_text(dir / "root/pod/job/cpu.max", "max 100000\n");
  EXPECT_EQ(cgroup_quota(dir / "v2", dir / "root"), 0);
  save_text(dir / "root/pod/cpu.max", "250000 100000\n");
  EXPECT_EQ(cgroup_quota(dir / "v2", dir / "root"), 3);
  save_text(dir / "v1", "5:cpuset:/a\n4:cpu,cpuacct:/docker/x\n");
  save_text(dir / "root/cpu,cpuacct/cpu.cfs_quota_us", "400000\n");
  save_text(dir / "root/cpu,cpuacct/cpu.cfs_period_us", "100000\n");
  EXPECT_EQ(cgroup_quota(dir / "v1", dir / "root"), 4);
}

TEST(Cores, AreCountedFromTheCpusetsList) {
  const TempDir dir;
  save_text(dir / "v2", "0::/job\n");
  save_text(dir / "root/job/cpuset.cpus.effective", "0-3,8,10-11\n");
  EXPECT_EQ(cgroup_cpuset(dir / "v2", dir / "root"), 7);
}

TEST(Cores, EightRanksOn128TakeSixteenEachHoweverTheyAreBound) {
  for (const int allowed : {128, 64, 16}) {  // Unbound, bound to a socket, bound to its own cores.
    EXPECT_EQ(cores_of_a_rank({.allowed = allowed, .job = 128, .ranks = 8}), 16);
  }
  EXPECT_EQ(cores_of_a_rank({.allowed = 128, .job = 128, .quota = 32, .ranks = 8}), 4);
  EXPECT_EQ(cores_of_a_rank({.allowed = 2, .job = 2, .ranks = 8}), 1);
}

TEST(Ranks, OnThisHostAreEstimatedWhereNoLauncherStatesThem) {
  EXPECT_EQ(likely_ranks_on_this_host(/*world_size=*/8, /*gpus=*/0), 8);  // mp.spawn.
  const Variables lightning{{"WORLD_SIZE", "32"}, {"LOCAL_RANK", "3"}, {"MASTER_ADDR", "node0"}};
  EXPECT_EQ(likely_ranks_on_this_host(1, 8), 8);
  const Variables srun{{"SLURM_PROCID", "3"},
                       {"SLURM_STEP_NUM_TASKS", "32"},
                       {"SLURM_STEP_TASKS_PER_NODE", "4(x8)"}};
  EXPECT_EQ(likely_ranks_on_this_host(1, 8), 4);
}

TEST(Cores, AreSharedWithTheOtherRanksOnTheHost) {
  const int alone = available_cores();
  const Variables torchrun{{"RANK", "0"}, {"WORLD_SIZE", "8"}, {"LOCAL_WORLD_SIZE", "2"}};
  EXPECT_EQ(available_cores(), std::max(1, alone / 2));
}

TEST(Ranks, ComeFromTorchrunElseSlurmElseMpiAndOnlyWhenAskedFor) {
  const TempDir dir;
  const Dataset dataset = numbered_dataset(dir / "a.hr", 10);
  const auto first_of = [&](bool distributed) {
    return epoch_of(dataset, {.distributed = distributed});
  };
  EXPECT_EQ(first_of(true), up_to(10));
  const Variables batch_script{{"SLURM_PROCID", "2"}, {"SLURM_NTASKS", "4"}};
  EXPECT_EQ(first_of(true), up_to(10));
  const Variables srun{{"SLURM_STEP_NUM_TASKS", "4"}};
  EXPECT_EQ(first_of(true), (Indices{2, 6}));
  const Variables mpich{{"PMI_RANK", "3"}, {"PMI_SIZE", "5"}, {"MPI_LOCALRANKID", "0"}};
  EXPECT_EQ(first_of(true), (Indices{3, 8}));
  const Variables open_mpi{{"OMPI_COMM_WORLD_RANK", "4"}, {"OMPI_COMM_WORLD_SIZE", "5"}};
  EXPECT_EQ(first_of(true), (Indices{4, 9}));
  const Variables torchrun{{"RANK", "1"}, {"WORLD_SIZE", "3"}};
  EXPECT_EQ(first_of(true), (Indices{1, 4, 7}));
  EXPECT_EQ(first_of(false), up_to(10));
  const Variables nonsense{{"RANK", "3"}};
  EXPECT_THAT([&] { first_of(true); }, fails_with<ArgumentError>("RANK=3 and WORLD_SIZE=3"));
}

}  // namespace
}  // namespace headrace
