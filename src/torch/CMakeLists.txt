headrace_library(torch
  SOURCES accelerator.cc feed.cc torch_loader.cc
  PUBLIC headrace::loader torch)
