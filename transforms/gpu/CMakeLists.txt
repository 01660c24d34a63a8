include(${PROJECT_SOURCE_DIR}/cmake/Nvcc.cmake)

headrace_library(gpu
  SOURCES schedule.cc stage_jpeg.cc work.cc
  PUBLIC headrace::base
  PRIVATE headrace::codecs fmt::fmt ${CMAKE_DL_LIBS})

if(NOT HEADRACE_HAS_KERNELS)
  target_sources(headrace_gpu PRIVATE no_device.cc)
  return()
endif()

# nvcc makes only device code, which device.cc embeds. So nothing of the toolkit is linked.
set(fatbin ${CMAKE_CURRENT_BINARY_DIR}/kernels.fatbin)
add_custom_command(OUTPUT ${fatbin} DEPENDS kernels.cu DEPFILE ${fatbin}.d VERBATIM
  COMMENT "Compiling the GPU's kernels"
  COMMAND ${headrace_nvcc_command} ${headrace_nvcc_targets} -fatbin -MD -MF ${fatbin}.d -o ${fatbin}
    ${CMAKE_CURRENT_SOURCE_DIR}/kernels.cu)

target_sources(headrace_gpu PRIVATE device.cc driver.cc ${fatbin})
target_include_directories(headrace_gpu SYSTEM PRIVATE ${HEADRACE_CUDA_INCLUDE_DIR})
set_source_files_properties(device.cc PROPERTIES
  SKIP_UNITY_BUILD_INCLUSION ON
  OBJECT_DEPENDS ${fatbin}
  COMPILE_DEFINITIONS
    "HEADRACE_FATBIN=\"${fatbin}\";HEADRACE_OLDEST_CAPABILITY=\"${headrace_oldest_capability}\"")
