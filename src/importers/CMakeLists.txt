headrace_library(importers
  SOURCES cifar.cc class_folders.cc idx.cc import.cc source.cc
  PUBLIC headrace::formats
  PRIVATE fmt::fmt LibArchive::LibArchive ZLIB::ZLIB)
