headrace_library(remote
  SOURCES cache.cc client.cc concurrently.cc credentials.cc http.cc profile.cc s3.cc xml.cc
  PUBLIC headrace::base
  PRIVATE CURL::libcurl fmt::fmt nlohmann_json::nlohmann_json)
