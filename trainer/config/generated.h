#pragma once

#include "headrace/dataset.h"
#include "trainer/config/config.h"

namespace headrace::trainer {

// Fake images or the regression task, as a dataset file with no name, so that every loader and
// pipeline serves it. The samples depend on the config's sizes alone, not on the run's seed.
[[nodiscard]] Dataset generate(const DataConfig& config, bool validation);

}  // namespace headrace::trainer
