headrace_test(formats_test
  SOURCES format_test.cc import_test.cc remote_test.cc
  LINK headrace::headrace headrace::codecs ZLIB::ZLIB)

add_subdirectory(codecs)
