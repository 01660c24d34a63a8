find_package(GTest REQUIRED)
add_custom_target(tests)

# headrace_test(NAME SOURCES ... LINK ...) is built by the target 'tests' and run by CTest.
function(headrace_test name)
  headrace_program(${name} ${ARGN} GTest::gmock GTest::gtest_main fmt::fmt)
  set_target_properties(${name} PROPERTIES
    UNITY_BUILD ${HEADRACE_UNITY} UNITY_BUILD_BATCH_SIZE 0
    EXCLUDE_FROM_ALL ON RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests)
  target_include_directories(${name} PRIVATE ${PROJECT_SOURCE_DIR}/tests)
  # Tests spend longer compiling than running.
  target_compile_options(${name} PRIVATE -O0)
  add_dependencies(tests ${name})
  add_test(NAME ${name} COMMAND ${name} --gtest_brief=1 WORKING_DIRECTORY ${PROJECT_SOURCE_DIR})
endfunction()

file(GLOB folders CONFIGURE_DEPENDS */CMakeLists.txt)
foreach(folder ${folders})
  cmake_path(GET folder PARENT_PATH folder)
  if(NOT folder MATCHES "consumer$")
    add_subdirectory(${folder})
  endif()
endforeach()
