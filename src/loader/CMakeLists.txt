headrace_library(loader
  SOURCES batch.cc batch_maker.cc buffer_pool.cc loader.cc order.cc scheduler.cc
  PUBLIC headrace::formats headrace::transforms
  PRIVATE headrace::codecs fmt::fmt)
