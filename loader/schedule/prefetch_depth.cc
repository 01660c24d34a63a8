#include "loader/schedule/prefetch_depth.h"

#include <algorithm>
#include <cstdint>

#include "base/resources.h"

namespace headrace {
namespace {

constexpr double kUsualBytes = 16 << 20;
constexpr double kMinUsualDepth = 3;
constexpr double kMaxUsualDepth = 64;

constexpr double kBudgetBytesPerThread = 32 << 20;
constexpr double kMaxShareOfMemory = 1.0 / 8;

// With this many samples open for each thread, none idles beside a sample that takes this many
// times as long as the mean.
constexpr std::int64_t kMaxSamplesPerThread = 64;

// Where sizes vary, a large batch is forgotten by this factor with each smaller one.
constexpr double kSizeDecay = 0.9;

}  // namespace

PrefetchDepth::PrefetchDepth(const BatchSequence::Traits& traits, int threads)
    : is_fixed_(traits.prefetch > 0),
      batch_bytes_(static_cast<double>(traits.batch_bytes)),
      current_(traits.prefetch),
      max_(traits.prefetch) {
  if (is_fixed_) return;
  static const auto kMemory = static_cast<double>(available_memory());  // It reads several files.
  budget_bytes_ = std::min(kBudgetBytesPerThread * threads, kMaxShareOfMemory * kMemory);
  const std::int64_t for_slow_samples = kMaxSamplesPerThread * threads / traits.batch_size;
  const std::int64_t for_serial_ops = threads + 1;  // A BatchLambda gives work to one thread.
  max_for_threads_ =
      static_cast<int>(std::min<std::int64_t>(std::max(for_slow_samples, for_serial_ops), kMax));
  update();
}

void PrefetchDepth::grow_to(int depth) {
  if (depth <= current_) return;
  grown_to_ = depth;
  update();
}

void PrefetchDepth::note_finished_batch(std::size_t bytes) {
  batch_bytes_ = std::max({static_cast<double>(bytes), kSizeDecay * batch_bytes_, 1.0});
  update();
}

void PrefetchDepth::update() {
  if (is_fixed_) return;
  if (batch_bytes_ == 0) {
    current_ = max_ = static_cast<int>(kMinUsualDepth);
    return;
  }
  const auto usual =
      static_cast<int>(std::clamp(kUsualBytes / batch_bytes_, kMinUsualDepth, kMaxUsualDepth));
  const auto affordable =
      static_cast<int>(std::min<double>(budget_bytes_ / batch_bytes_, max_for_threads_));
  max_ = std::max(usual, affordable);
  current_ = std::clamp(grown_to_, usual, max_);
}

}  // namespace headrace
