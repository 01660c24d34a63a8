headrace_library(remote
  SOURCES http.cc
  PUBLIC headrace::base
  PRIVATE CURL::libcurl fmt::fmt)
