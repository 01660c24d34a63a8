headrace_test(base_test SOURCES base_test.cc LINK headrace::base hwy::hwy)
