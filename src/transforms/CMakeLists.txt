headrace_library(transforms
  SOURCES canvas.cc emit.cc op.cc ops.cc pipeline.cc transforms.cc
  PUBLIC headrace::base
  PRIVATE headrace::codecs fmt::fmt hwy::hwy)
