#pragma once

#include <ATen/ops/scalar_tensor.h>

#include <cstdint>

#include "headrace/trainer/distributed.h"
#include "trainer/checkpoint/files.h"

namespace headrace::trainer {

// Rank 0 draws a number from the system, and every rank returns it.
[[nodiscard]] inline std::int64_t shared_random_number(const World& world) {
  const std::int64_t own = world.rank() == 0 ? random_number() : 0;
  return world.sum(at::scalar_tensor(own, at::kLong)).item<std::int64_t>();
}

}  // namespace headrace::trainer
