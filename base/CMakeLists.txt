headrace_library(base
  SOURCES affinity.cc array.cc context.cc file.cc mapping.cc names.cc numbers.cc paths.cc ranks.cc
    resources.cc schema.cc text.cc threads.cc workers.cc
  ALONE pixels.cc
  PRIVATE fmt::fmt hwy::hwy Threads::Threads ${CMAKE_DL_LIBS})
