if(NOT HEADRACE_HAS_KERNELS)
  return()
endif()

set(libraries cuda_stand_in headrace::transforms headrace::gpu headrace::codecs JPEG::JPEG)
headrace_test(gpu_test SOURCES kernels_test.cc launcher_test.cc LINK ${libraries})

# scripts/gpu-check.sh emulate runs it.
headrace_program(gpu_emulate SOURCES emulate.cc LINK ${libraries} fmt::fmt)
target_include_directories(gpu_emulate PRIVATE ${PROJECT_SOURCE_DIR}/tests)
set_target_properties(gpu_emulate PROPERTIES
  EXCLUDE_FROM_ALL ON RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests)
add_dependencies(tests gpu_emulate)
