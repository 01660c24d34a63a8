cmake_minimum_required(VERSION 3.25)
project(headrace VERSION 0.1.0 LANGUAGES C CXX)

option(HEADRACE_TORCH "Build the LibTorch adapter and the trainer" OFF)
option(HEADRACE_TOOLS "Build the headrace command" ${PROJECT_IS_TOP_LEVEL})
option(HEADRACE_PYTHON "Build the Python package" ${PROJECT_IS_TOP_LEVEL})
option(HEADRACE_TESTS "Offer the target 'tests': tests, examples and benchmarks" ${PROJECT_IS_TOP_LEVEL})
option(HEADRACE_INSTALL "Offer the package to cmake --install" ${PROJECT_IS_TOP_LEVEL})
option(HEADRACE_ARROW "Read Parquet and Arrow files with libarrow, if it is installed" ON)
option(HEADRACE_UNITY "Compile the files of a target as one unit, which is quicker from cold" ON)
set(HEADRACE_SANITIZE "" CACHE STRING "A value for -fsanitize=")

include(cmake/Targets.cmake)
set(HEADRACE_TRAINER ${HEADRACE_TORCH})
include(cmake/Dependencies.cmake)
if(HEADRACE_MISSING)
  message(FATAL_ERROR "${HEADRACE_MISSING}")
endif()
include(cmake/Optional.cmake)

foreach(folder base formats/remote formats/codecs formats/file formats/importers formats/arrow
    transforms/gpu transforms loader tools/inspect)
  add_subdirectory(${folder})
endforeach()
add_library(headrace_headrace INTERFACE)
add_library(headrace::headrace ALIAS headrace_headrace)
set_target_properties(headrace_headrace PROPERTIES EXPORT_NAME headrace)
target_link_libraries(headrace_headrace INTERFACE headrace::importers headrace::inspect headrace::loader)

if(HEADRACE_TORCH)
  add_subdirectory(loader/torch)
  add_subdirectory(trainer)
endif()

if(HEADRACE_TOOLS)
  add_subdirectory(bench/harness)
  add_subdirectory(tools/cli)
  if(HEADRACE_TORCH)
    add_subdirectory(bench/baselines)
    add_subdirectory(tools/report)
    add_subdirectory(tools/cli/torch)
  endif()
endif()

if(HEADRACE_PYTHON)
  add_subdirectory(python)
endif()

if(HEADRACE_INSTALL)
  include(cmake/Install.cmake)
endif()

if(HEADRACE_TESTS)
  include(cmake/LayeredFiles.cmake)
  file(GLOB_RECURSE layered CONFIGURE_DEPENDS ${layered_patterns})
  add_custom_command(OUTPUT layers-checked DEPENDS ${layered} cmake/CheckLayers.cmake
    COMMAND ${CMAKE_COMMAND} -P ${PROJECT_SOURCE_DIR}/cmake/CheckLayers.cmake
    COMMAND ${CMAKE_COMMAND} -E touch layers-checked)
  add_custom_target(layers ALL DEPENDS ${PROJECT_BINARY_DIR}/layers-checked)

  enable_testing()
  add_subdirectory(tests)
endif()
