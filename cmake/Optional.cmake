# Small libraries that a system may lack. A missing one is fetched, and its one source file is compiled
# into our target, so the installed package does not need it. With no network the build goes without.

set(headrace_PUGIXML_url https://github.com/zeux/pugixml/archive/v1.15.tar.gz)
set(headrace_PUGIXML_sha256 b39647064d9e28297a34278bfb897092bf33b7c487906ddfc094c9e8868bddcb)
set(headrace_PUGIXML_source src/pugixml.cpp)
set(headrace_PUGIXML_warning "pugixml is missing, so this build cannot list S3's folders, use a web \
identity or read Pascal VOC. Install libpugixml-dev (Debian or Ubuntu) or pugixml (conda).")

set(headrace_UTF8PROC_url https://github.com/JuliaStrings/utf8proc/archive/v2.11.3.tar.gz)
set(headrace_UTF8PROC_sha256 abfed50b6d4da51345713661370290f4f4747263ee73dc90356299dfc7990c78)
set(headrace_UTF8PROC_source utf8proc.c)
set(headrace_UTF8PROC_warning "utf8proc is missing, so in this build the accents in names must match byte \
for byte. Install libutf8proc-dev (Debian or Ubuntu) or libutf8proc (conda).")

# Sets `result` to the folder of the library's source, or to nothing. FetchContent would end the
# configuration where there is no network, so this follows its variables but downloads by itself.
function(headrace_fetch name result)
  if(FETCHCONTENT_SOURCE_DIR_${name})
    set(${result} ${FETCHCONTENT_SOURCE_DIR_${name}} PARENT_SCOPE)
    return()
  endif()
  set(folder ${PROJECT_BINARY_DIR}/fetched/${headrace_${name}_sha256})
  if(NOT EXISTS ${folder} AND NOT FETCHCONTENT_FULLY_DISCONNECTED)
    file(DOWNLOAD ${headrace_${name}_url} ${folder}.tar.gz STATUS ignored TIMEOUT 20 TLS_VERIFY ON)
    if(EXISTS ${folder}.tar.gz)
      file(SHA256 ${folder}.tar.gz sha256)
      if(sha256 STREQUAL headrace_${name}_sha256)
        file(ARCHIVE_EXTRACT INPUT ${folder}.tar.gz DESTINATION ${folder})
      endif()
    endif()
  endif()
  file(GLOB unpacked ${folder}/*)
  set(${result} "${unpacked}" PARENT_SCOPE)
endfunction()

# Gives `target` the library `name`, and defines HEADRACE_HAS_<name> in its sources, if it can be had.
function(headrace_use_optional target name)
  if(${name}_FOUND)
    target_link_libraries(${target} PRIVATE PkgConfig::${name})
  else()
    headrace_fetch(${name} folder)
    if(NOT folder)
      message(WARNING "${headrace_${name}_warning}")
      return()
    endif()
    set(source ${folder}/${headrace_${name}_source})
    cmake_path(GET source PARENT_PATH headers)
    target_sources(${target} PRIVATE ${source})
    target_include_directories(${target} SYSTEM PRIVATE ${headers})
    set_source_files_properties(${source} PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON COMPILE_OPTIONS -w)
  endif()
  target_compile_definitions(${target} PRIVATE HEADRACE_HAS_${name})
endfunction()
