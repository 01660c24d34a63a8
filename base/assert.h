#pragma once

#include <cstdio>
#include <cstdlib>

// Ends the process if one of our own invariants is broken, in every kind of build: going on could
// train on wrong data. Bad input throws an Error instead. Keep it out of loops over pixels.
#define HEADRACE_ASSERT(condition) \
  ((condition) ? void() : ::headrace::assertion_failed(#condition, __FILE__, __LINE__))

namespace headrace {

[[noreturn]] inline void assertion_failed(const char* condition, const char* file, int line) {
  std::fprintf(stderr, "Headrace has a bug; please report it. %s:%d: '%s' is false.\n", file, line,
               condition);
  std::abort();
}

}  // namespace headrace
