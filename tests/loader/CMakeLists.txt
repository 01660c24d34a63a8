headrace_test(loader_test
  SOURCES loader_test.cc order_test.cc storage_test.cc
  LINK headrace::loader headrace::codecs)

headrace_program(loader_bench SOURCES ${PROJECT_SOURCE_DIR}/bench/loader_bench.cc
  LINK headrace::headrace fmt::fmt)
set_target_properties(loader_bench PROPERTIES EXCLUDE_FROM_ALL ON)
add_dependencies(tests loader_bench)

add_subdirectory(torch)
