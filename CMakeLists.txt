cmake_minimum_required(VERSION 3.25)
project(headrace VERSION 0.1.0 LANGUAGES C CXX)

option(HEADRACE_TORCH "Build the LibTorch adapter and the trainer" OFF)
option(HEADRACE_TOOLS "Build the headrace command" ${PROJECT_IS_TOP_LEVEL})
option(HEADRACE_PYTHON "Build the Python package" ${PROJECT_IS_TOP_LEVEL})
option(HEADRACE_TESTS "Offer the target 'tests': tests, examples and benchmarks" ${PROJECT_IS_TOP_LEVEL})
set(HEADRACE_SANITIZE "" CACHE STRING "A value for -fsanitize=")

include(cmake/Targets.cmake)
set(HEADRACE_TRAINER ${HEADRACE_TORCH})
include(cmake/Dependencies.cmake)
if(HEADRACE_MISSING)
  message(FATAL_ERROR "${HEADRACE_MISSING}")
endif()

foreach(folder base codecs formats importers transforms loader)
  add_subdirectory(src/${folder})
endforeach()

if(HEADRACE_TOOLS)
  add_subdirectory(bench/harness)
  add_subdirectory(src/tools)
endif()

if(HEADRACE_TESTS)
  enable_testing()
  add_subdirectory(tests)
endif()
