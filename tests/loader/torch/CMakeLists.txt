if(TARGET headrace::torch)
  headrace_test(torch_test SOURCES torch_test.cc LINK headrace::torch)
endif()
