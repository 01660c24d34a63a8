// Trains a built-in model for a few steps.

#include <headrace/trainer/loop.h>

#include "numbered.h"

int main() {
  namespace hr = headrace;
  namespace trainer = headrace::trainer;
  const auto batches = trainer::batches_of(
      hr::Loader(write_numbered("trainer.hr"), {.batch_size = 5}, {hr::ToTensor()}));
  const trainer::Model model = trainer::make_model({.input = {1, 8, 8}, .outputs = 2});
  const auto result = trainer::train(model, trainer::cross_entropy(), *batches, {.steps = 6});
  return result.step == 6 && result.loss > 0 ? 0 : 1;
}
