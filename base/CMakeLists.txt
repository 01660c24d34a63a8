headrace_library(base
  SOURCES array.cc context.cc file.cc mapping.cc names.cc numbers.cc paths.cc ranks.cc schema.cc
    text.cc workers.cc
  ALONE pixels.cc
  PRIVATE fmt::fmt hwy::hwy TBB::tbb Threads::Threads)
