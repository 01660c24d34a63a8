headrace_library(loader
  SOURCES batch_maker.cc buffer_pool.cc collate.cc fetcher.cc loader.cc meter.cc mixture.cc
    order.cc plan.cc sample_maker.cc sampling.cc scheduler.cc state.cc storage.cc
  PUBLIC headrace::formats headrace::transforms
  PRIVATE headrace::codecs fmt::fmt)
