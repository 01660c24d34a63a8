headrace_library(baselines
  SOURCES libtorch_loader.cc tensor_ops.cc
  PUBLIC headrace::trainer)
target_compile_options(headrace_baselines PRIVATE $<$<CONFIG:Release>:-O2>)
