#pragma once

#include <chrono>
#include <cstdint>
#include <span>

#include "transforms/run/stored_samples.h"

namespace headrace {

// One worker's access to a source, a run of samples at a time.
class SampleReader : public StoredSamples {
 public:
  // Makes these samples the run. Returns false if some of their bytes are not resident. Those have
  // then been requested, and the source's listener hears when anything arrives or fails to.
  // Adds the time that it spent reading to `read_time`.
  [[nodiscard]] virtual bool try_open(std::span<const std::int64_t> samples,
                                      std::chrono::nanoseconds& read_time) = 0;

  // The same, but it waits for the bytes. It is for samples that the order did not foresee.
  virtual void open(std::span<const std::int64_t> samples, std::chrono::nanoseconds& read_time) = 0;

  // Lets go of the run's memory.
  virtual void close() = 0;
};

}  // namespace headrace
