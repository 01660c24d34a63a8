// Writes a dataset and loads it, with the core alone.

#include <headrace/error.h>
#include <headrace/import.h>
#include <headrace/loader.h>
#include <headrace/transforms.h>

#include <iostream>

#include "numbered.h"

int main() {
  namespace hr = headrace;
  hr::Loader loader(write_numbered("core.hr"), {.batch_size = 4, .shuffle = true},
                    {hr::CenterCrop(4), hr::ToDtype(hr::DType::kFloat32)});
  float sum = 0;
  for (const hr::Batch& batch : loader) {
    for (const float value : batch["image"].as<float>()) sum += value;
  }
  std::cout << loader.describe() << "\nsum " << sum << '\n';

  try {
    hr::import_dataset("absent", "absent.hr");
  } catch (const hr::Error&) {
    return sum == 45 * 4 * 4 ? 0 : 1;
  }
  return 1;
}
