headrace_library(importers
  SOURCES archive_reader.cc archive_tree.cc beton.cc byte_stream.cc cifar.cc csv_table.cc download.cc
    folder_tree.cc idx.cc image_folders.cc import.cc json_table.cc kinds.cc manifest.cc
    manifest_column.cc npy.cc numerals.cc numpy.cc pickle.cc source.cc text_file.cc webdataset.cc
  PUBLIC headrace::formats
  PRIVATE headrace::codecs headrace::remote fmt::fmt LibArchive::LibArchive
    nlohmann_json::nlohmann_json OpenSSL::Crypto ZLIB::ZLIB)

# Many small files that share their headers, and no inner loops: the writer's threads do the work.
set_target_properties(headrace_importers PROPERTIES UNITY_BUILD_BATCH_SIZE 8)
target_compile_options(headrace_importers PRIVATE $<$<CONFIG:Release>:-O1>)
