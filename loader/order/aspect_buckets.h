#pragma once

// The order under ResizeToBucket, in which each batch holds images of about one aspect.
//
// Each member belongs to the bucket that is nearest its stored aspect. An epoch's samples come as
// they would without buckets, and each bucket's are cut into batches, of which the last may be
// short. A batch then takes its turn where its middle sample stood. So the buckets mix as their
// samples do, and a batch's samples lie as close together in the plain order as they can.
//
// Every epoch has the same number of batches. Where each has all members, that follows by itself.
// Under weights, a batch draws its bucket first, and then its samples from that bucket. Under
// any other order, the number is one that every epoch can reach: by halving a few batches, or under
// `drop_last` by leaving a few out.
//
// Stored states depend on all of this, as on sampling.h.

#include <cstddef>
#include <cstdint>
#include <string>
#include <vector>

#include "formats/source/source.h"
#include "headrace/loader.h"
#include "headrace/random.h"
#include "loader/order/sampling.h"
#include "transforms/plan/edits.h"

namespace headrace {

// What a pipeline asks of the order.
struct BucketRequest {
  std::size_t field = 0;    // The image's place in the schema.
  std::vector<Size> sizes;  // Empty if it asks for nothing.

  bool operator==(const BucketRequest&) const = default;
};

// The place in `sizes` of the nearest aspect. Among sizes of that one aspect, it is the largest
// that does not enlarge the image, or else the smallest.
[[nodiscard]] std::size_t nearest_bucket(const std::vector<Size>& sizes, Size image);

// One epoch's global batches.
struct BucketedEpoch {
  struct GlobalBatch {
    std::int64_t first = 0;  // In `samples`.
    std::int64_t count = 0;
    std::size_t bucket = 0;
  };

  std::vector<std::int64_t> samples;
  std::vector<GlobalBatch> batches;
};

// Immutable.
class AspectBuckets {
 public:
  // Reads the size of each member's image.
  AspectBuckets(const Source& source, const Sampling& sampling, const BucketRequest& request,
                std::int64_t global_batch, bool drop_last);

  [[nodiscard]] std::int64_t steps() const { return steps_; }
  [[nodiscard]] std::size_t bucket_of(std::int64_t member) const { return buckets_[member]; }

  // Differs between any two that make different batches of the same sampling.
  [[nodiscard]] std::uint64_t fingerprint() const;

  // Takes time and memory in proportion to the epoch's length.
  [[nodiscard]] BucketedEpoch arrange(const Sampling& sampling, const EpochSamples& plain,
                                      Random random) const;

  // How many images each bucket has, and how many `drop_last` leaves out.
  [[nodiscard]] std::string describe() const;

  // Empty unless `drop_last` leaves some samples out of every epoch.
  [[nodiscard]] std::string warning() const;

 private:
  // The members of one bucket, for draws by weight.
  struct Urn {
    std::vector<std::int64_t> members;
    std::vector<double> cumulative_weights;
  };

  void assign_members(const Source& source, const Sampling& sampling, std::size_t field);
  void fill_urns(const Sampling& sampling);
  [[nodiscard]] std::int64_t count_steps(const Sampling& sampling) const;
  [[nodiscard]] std::int64_t batches_for(std::int64_t samples) const;
  [[nodiscard]] BucketedEpoch draw(const Sampling& sampling, const EpochSamples& plain,
                                   Random random) const;
  [[nodiscard]] BucketedEpoch group(const EpochSamples& plain) const;

  std::vector<Size> sizes_;
  std::int64_t length_;
  std::int64_t global_batch_;
  bool drop_last_;
  std::vector<std::uint8_t> buckets_;  // For each member.
  std::vector<std::int64_t> counts_;   // For each bucket.
  std::vector<Urn> urns_;              // Empty unless batches are drawn by weight.
  std::int64_t steps_ = 0;
};

}  // namespace headrace
