headrace_library(remote
  SOURCES cache.cc client.cc concurrently.cc connections.cc credentials.cc http.cc profile.cc s3.cc
    shell_command.cc url.cc xml.cc
  PUBLIC headrace::base
  PRIVATE CURL::libcurl fmt::fmt nlohmann_json::nlohmann_json)
headrace_use_optional(headrace_remote PUGIXML)
