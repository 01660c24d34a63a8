headrace_library(loader
  SOURCES schedule/batch_maker.cc schedule/buffer_pool.cc collate.cc source/fetcher.cc loader.cc
    schedule/meter.cc source/mixture.cc
    order/order.cc plan.cc sample_maker.cc order/sampling.cc schedule/scheduler.cc order/state.cc
    source/storage.cc
  PUBLIC headrace::formats headrace::transforms
  PRIVATE headrace::codecs fmt::fmt)
