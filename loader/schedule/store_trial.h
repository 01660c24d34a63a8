#pragma once

#include <algorithm>
#include <array>
#include <cstdint>

namespace headrace {

// Chooses between ordinary and streaming stores by timing both now and then. Either can be twice
// as fast as the other, by whether the batches stay in the cache, and a virtual machine misreports
// how much of that it has.
class StoreTrial {
 public:
  // Whether the batch with this number is to be streamed.
  bool streams(std::int64_t batch) {
    const std::int64_t turn = turn_of(batch);
    if (batch % kPeriod == 0) least_ = {kNone, kNone};
    if (turn == kOrdinary || turn == kStreaming) return turn == kStreaming || !bound_by_memory_;
    if (least_[0] != kNone && least_[1] != kNone) streams_ = least_[1] <= least_[0];
    return streams_ || !bound_by_memory_;
  }

  void record(std::int64_t batch, double nanoseconds_per_sample) {
    bound_by_memory_ =
        nanoseconds_per_sample < 20'000;  // Or other work would drown the difference.
    const std::int64_t turn = turn_of(batch);
    if (turn != kOrdinary && turn != kStreaming) return;
    double& least = least_[turn == kStreaming ? 1 : 0];
    least = std::min(least, nanoseconds_per_sample);
  }

 private:
  static constexpr std::int64_t kPeriod = 512;
  static constexpr std::int64_t kOrdinary = 1;  // Turn 0 pays for the page faults.
  static constexpr std::int64_t kStreaming = 2;
  static constexpr double kNone = 1e18;

  // A turn is long enough for every buffer to come round.
  static std::int64_t turn_of(std::int64_t batch) { return batch % kPeriod / 12; }

  std::array<double, 2> least_ = {kNone, kNone};
  bool streams_ = true;
  bool bound_by_memory_ = false;
};

}  // namespace headrace
