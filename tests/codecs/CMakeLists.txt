headrace_test(codecs_test
  SOURCES image_test.cc jpeg_test.cc resize_test.cc
  LINK headrace::codecs hwy::hwy JPEG::JPEG)

headrace_program(codec_bench SOURCES ${PROJECT_SOURCE_DIR}/bench/codec_bench.cc
  LINK headrace::codecs fmt::fmt JPEG::JPEG)
set_target_properties(codec_bench PROPERTIES EXCLUDE_FROM_ALL ON)
add_dependencies(tests codec_bench)
