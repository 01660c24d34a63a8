# Sets layered_patterns to the patterns of all files whose includes CheckLayers.cmake checks.
cmake_path(GET CMAKE_CURRENT_LIST_DIR PARENT_PATH layered_root)
if(CMAKE_SCRIPT_MODE_FILE AND ROOT)
  set(layered_root ${ROOT})
endif()

set(layered_patterns "")
foreach(folder include base formats transforms loader trainer tools python bench/harness
    bench/baselines)
  list(APPEND layered_patterns ${layered_root}/${folder}/*.cc ${layered_root}/${folder}/*.h)
endforeach()
