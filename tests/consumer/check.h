#pragma once

#include <cstdio>
#include <cstdlib>

// As assert, in any build.
#define CHECK_THAT(...)   \
  ((__VA_ARGS__) ? void() \
                 : (std::fprintf(stderr, "%s:%d: failed\n", __FILE__, __LINE__), std::abort()))
