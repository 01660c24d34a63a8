#pragma once

#include <bitset>

namespace headrace {

// A set of the host's logical cores, by the kernel's numbers.
using CoreSet = std::bitset<1024>;

// The cores that threads started from this one should run on. Those are this thread's own, unless
// OpenMP has bound it to one of its places: then they are the cores of all places.
CoreSet usable_cores();

// Restricts the calling thread to `cores`. It does nothing where the system has no affinity.
void bind_this_thread(const CoreSet& cores);

}  // namespace headrace
