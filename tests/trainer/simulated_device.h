#pragma once

// A device for LibTorch that counts how often the host waits for it. Its kernels are the CPU's.
//
// It follows CUDA's rules. The host waits when it synchronizes, reads a value, makes a blocking
// copy or a copy with memory that is not pinned, or calls an op whose result's shape depends on
// values. Events complete late, and a non-blocking copy to the host arrives no sooner than they do:
// until then, its destination holds NaN.

#include <c10/core/Device.h>

namespace headrace::simulated {

inline const c10::Device kDevice(c10::kPrivateUse1, 0);

// What the device reports between any two events that follow each other.
constexpr double kMillisecondsBetweenEvents = 2;

// Finishes all work, and sets the count of waits to 0. From then on the device stays `lag` events
// behind the host, unless the host waits for it.
void restart(int lag);

[[nodiscard]] int waits();

}  // namespace headrace::simulated
