#pragma once

#include <gtest/gtest.h>

#include "base/simd.h"
// After base/simd.h, which picks the targets.
#include <hwy/targets.h>

namespace headrace {

// Runs `check` once for each SIMD target that was compiled and that this machine has.
template <typename Check>
void on_every_simd_target(const Check& check) {
  for (const std::int64_t target : hwy::SupportedAndGeneratedTargets()) {
    SCOPED_TRACE(hwy::TargetName(target));
    hwy::SetSupportedTargetsForTest(target);
    check();
  }
  hwy::SetSupportedTargetsForTest(0);
}

}  // namespace headrace
