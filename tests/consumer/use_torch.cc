// Loads a dataset as tensors.

#include <headrace/torch.h>

#include "numbered.h"

int main() {
  headrace::TorchLoader loader(write_numbered("torch.hr"), {.batch_size = 4, .shuffle = true});
  std::int64_t pixels = 0;
  std::int64_t odd = 0;
  for (const auto& batch : loader) {
    pixels += batch.data.sum().item<std::int64_t>();
    odd += batch.target.sum().item<std::int64_t>();
  }
  return pixels / 64 == 45 && odd == 5 ? 0 : 1;
}
