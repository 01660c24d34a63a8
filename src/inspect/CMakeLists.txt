headrace_library(inspect
  SOURCES extract.cc preview.cc verify.cc
  PUBLIC headrace::loader
  PRIVATE headrace::codecs fmt::fmt)
set_target_properties(headrace_inspect PROPERTIES UNITY_BUILD ON)
target_compile_options(headrace_inspect PRIVATE $<$<CONFIG:Release>:-O1>)
