headrace_library(base
  SOURCES array.cc names.cc pixels.cc
  PRIVATE fmt::fmt hwy::hwy TBB::tbb Threads::Threads)
