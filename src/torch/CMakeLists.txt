headrace_library(torch
  SOURCES torch_loader.cc
  PUBLIC headrace::loader torch)
