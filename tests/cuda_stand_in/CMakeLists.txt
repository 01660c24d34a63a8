if(NOT HEADRACE_HAS_KERNELS)
  return()
endif()

# It has a folder of its own, so that only those who ask for it find it in place of the driver.
add_library(cuda_stand_in SHARED EXCLUDE_FROM_ALL driver.cc emulator.cc)
headrace_configure(cuda_stand_in)
set_target_properties(cuda_stand_in PROPERTIES
  OUTPUT_NAME cuda SOVERSION 1 LIBRARY_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR})
target_include_directories(cuda_stand_in SYSTEM PUBLIC ${HEADRACE_CUDA_INCLUDE_DIR})
target_link_libraries(cuda_stand_in PRIVATE headrace::base)
target_link_options(cuda_stand_in PRIVATE LINKER:--exclude-libs,ALL)
# The kernels read one memory as several types, in different phases.
target_compile_options(cuda_stand_in PRIVATE -fno-strict-aliasing -fvisibility-inlines-hidden)
add_dependencies(tests cuda_stand_in)
