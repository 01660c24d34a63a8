add_library(headrace_bench STATIC compare.cc gather_limit.cc headrace.cc rival.cc workload.cc)
headrace_configure(headrace_bench)
target_include_directories(headrace_bench PUBLIC ..)
target_link_libraries(headrace_bench PRIVATE headrace::loader fmt::fmt hwy::hwy nlohmann_json::nlohmann_json)

if(HEADRACE_TESTS)
  headrace_program(codec_bench SOURCES ../codec_bench.cc LINK headrace::codecs fmt::fmt JPEG::JPEG)
endif()
