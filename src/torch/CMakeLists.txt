headrace_library(torch
  SOURCES accelerator.cc feed.cc torch_loader.cc
  PUBLIC headrace::loader torch)
set_target_properties(headrace_torch PROPERTIES UNITY_BUILD ON)
