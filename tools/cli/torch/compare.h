#pragma once

#include "trainer/config/experiment.h"

namespace headrace {

// Trains with LibTorch's loader, with Headrace and on one repeated batch, and prints the results
// side by side. It writes no file.
void print_comparison(const trainer::Experiment& experiment, bool json);

}  // namespace headrace
