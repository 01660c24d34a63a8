#include "tools/cli/program.h"

int main(int argc, char** argv) { return headrace::run_headrace(argc, argv); }
