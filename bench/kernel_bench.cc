// The fused pass by itself, on an image in the cache, for each SIMD target.

#include <benchmark/benchmark.h>

#include <string>

#include "base/simd.h"
#include "transforms/kernels/emit.h"
// After base/simd.h, which picks the targets.
#include <hwy/targets.h>

namespace headrace {
namespace {

struct Case {
  const char* name;
  int channels;
  int side;
  bool augmented;
  OutputFormat format;
};

void measure(benchmark::State& state, const Case& work, std::int64_t target) {
  hwy::SetSupportedTargetsForTest(target);
  Scratch source;
  Scratch out;
  Scratch scratch;
  const int side = work.side;
  const Emission emission{
      source.pixels(work.channels, side, side),
      work.augmented ? Window{{side, -2}, {side, side + 2, -1}} : Window{{side}, {side}},
      &work.format, out.reserve(sizeof(float) * work.channels * side * side)};
  while (state.KeepRunning()) {
    emit(emission, scratch);
    benchmark::ClobberMemory();
  }
  state.SetItemsProcessed(state.iterations());
}

}  // namespace
}  // namespace headrace

int main(int argc, char** argv) {
  using headrace::DType;
  static const headrace::Case kCases[] = {
      {"mnist/plain/float32", 1, 28, false, {DType::kFloat32}},
      {"cifar/plain/float32", 3, 32, false, {DType::kFloat32}},
      {"cifar/augmented/float32", 3, 32, true, {DType::kFloat32}},
      {"cifar/augmented/float32/channels_last", 3, 32, true, {DType::kFloat32, true}},
      {"cifar/augmented/float16", 3, 32, true, {DType::kFloat16}},
      {"cifar/augmented/bfloat16", 3, 32, true, {DType::kBFloat16}},
      {"cifar/augmented/uint8", 3, 32, true, {DType::kUInt8}},
      {"224/augmented/float32", 3, 224, true, {DType::kFloat32}}};
  for (const std::int64_t target : hwy::SupportedAndGeneratedTargets()) {
    for (const auto& work : kCases) {
      // NOLINTNEXTLINE(readability-redundant-string-cstr): Google Benchmark 1.7 needs it.
      benchmark::RegisterBenchmark((std::string(hwy::TargetName(target)) + "/" + work.name).c_str(),
                                   headrace::measure, work, target);
    }
  }
  benchmark::Initialize(&argc, argv);
  benchmark::RunSpecifiedBenchmarks();
}
