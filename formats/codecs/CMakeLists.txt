headrace_library(codecs
  SOURCES headers.cc image.cc libjpeg.cc opencv.cc sheet.cc jpeg/huffman.cc jpeg/syntax.cc
  ALONE resize.cc jpeg/block_checker.cc jpeg/indexed_decoder.cc jpeg/kernels.cc jpeg/seek_index.cc
  PUBLIC headrace::base
  PRIVATE fmt::fmt hwy::hwy JPEG::JPEG opencv_core opencv_imgcodecs opencv_imgproc)
target_include_directories(headrace_codecs SYSTEM PRIVATE ${XXHASH_INCLUDE_DIR})
