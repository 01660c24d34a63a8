#include <iostream>

#include "base/file.h"
#include "headrace/trainer/checkpoints.h"
#include "tools/cli/torch/commands.h"

namespace headrace {

void export_command(const TorchArguments& arguments) {
  check_replaceable(arguments.output, arguments.overwrite);
  const trainer::TensorFile weights = trainer::load_weights(arguments.source);
  weights.write(arguments.output);
  std::cout << "Wrote " << weights.tensors.size() << " tensors to " << arguments.output << '\n';
}

}  // namespace headrace
