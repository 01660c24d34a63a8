# The readers of Parquet and Arrow files are among the importers' sources. This is the one part that
# needs Apache Arrow: a module that library.cc loads when it is first needed. The wheel goes without,
# since it uses pyarrow.
if(SKBUILD OR NOT HEADRACE_ARROW)
  return()
endif()

# Arrow's CMake packages look for all that it depends on, and pkg-config does not.
pkg_check_modules(HEADRACE_PARQUET QUIET IMPORTED_TARGET parquet>=21)
if(NOT HEADRACE_PARQUET_FOUND)
  message(STATUS "Without Apache Arrow 21 or later, only Python reads Parquet and Arrow files, "
    "through pyarrow. Install libparquet (conda) or libparquet-dev (Apache's own packages).")
  return()
endif()

add_library(headrace_arrow MODULE libarrow_module.cc)
add_library(headrace::arrow ALIAS headrace_arrow)
headrace_configure(headrace_arrow)
target_link_libraries(headrace_arrow PRIVATE PkgConfig::HEADRACE_PARQUET)
target_compile_options(headrace_arrow PRIVATE $<$<CONFIG:Release>:-O1>)
set_target_properties(headrace_arrow PROPERTIES
  EXPORT_NAME arrow
  SUFFIX .so
  CXX_VISIBILITY_PRESET hidden
  VISIBILITY_INLINES_HIDDEN ON
  INSTALL_RPATH_USE_LINK_PATH ON
  LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)
add_dependencies(headrace_importers headrace_arrow)

# A program of another project finds the module through its run path.
set(run_path "LINKER:-rpath,$<TARGET_FILE_DIR:headrace::arrow>")
target_link_options(headrace_importers INTERFACE "$<INSTALL_INTERFACE:${run_path}>")
if(NOT PROJECT_IS_TOP_LEVEL)
  target_link_options(headrace_importers INTERFACE "$<BUILD_INTERFACE:${run_path}>")
endif()
