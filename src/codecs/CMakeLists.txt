headrace_library(codecs
  SOURCES image.cc libjpeg.cc opencv.cc resize.cc
  PUBLIC headrace::base
  PRIVATE fmt::fmt hwy::hwy JPEG::JPEG opencv_core opencv_imgcodecs)
