cmake_minimum_required(VERSION 3.25)
project(headrace VERSION 0.1.0 LANGUAGES C CXX)

option(HEADRACE_TORCH "Build the LibTorch adapter and the trainer" OFF)
option(HEADRACE_TOOLS "Build the headrace command" ${PROJECT_IS_TOP_LEVEL})
option(HEADRACE_PYTHON "Build the Python package" ${PROJECT_IS_TOP_LEVEL})
option(HEADRACE_TESTS "Offer the target 'tests': tests, examples and benchmarks" ${PROJECT_IS_TOP_LEVEL})
set(HEADRACE_SANITIZE "" CACHE STRING "A value for -fsanitize=")

include(cmake/Targets.cmake)
include(cmake/Dependencies.cmake)

foreach(folder base codecs)
  add_subdirectory(src/${folder})
endforeach()

if(HEADRACE_TESTS)
  enable_testing()
  add_subdirectory(tests)
endif()
