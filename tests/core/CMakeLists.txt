find_package(benchmark REQUIRED)

headrace_test(core_test
  SOURCES base_test.cc format_test.cc import_test.cc loader_test.cc order_test.cc remote_test.cc
    storage_test.cc transforms_test.cc
  LINK headrace::headrace headrace::codecs hwy::hwy ZLIB::ZLIB)
set_target_properties(core_test PROPERTIES UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 0)

headrace_program(kernel_bench SOURCES ${PROJECT_SOURCE_DIR}/bench/kernel_bench.cc
  LINK headrace::transforms hwy::hwy benchmark::benchmark)
headrace_program(loader_bench SOURCES ${PROJECT_SOURCE_DIR}/bench/loader_bench.cc
  LINK headrace::headrace fmt::fmt)
set_target_properties(kernel_bench loader_bench PROPERTIES EXCLUDE_FROM_ALL ON)
add_dependencies(tests kernel_bench loader_bench)
