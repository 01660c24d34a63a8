#include "trainer/loop/clipping.h"

#include <ATen/ops/_foreach_mul.h>
#include <ATen/ops/_foreach_norm.h>
#include <ATen/ops/linalg_vector_norm.h>
#include <ATen/ops/stack.h>
#include <ATen/ops/zeros.h>

#include "base/assert.h"
#include "headrace/trainer/optimizer.h"

namespace headrace::trainer {

at::Tensor total_norm(const std::vector<at::Tensor>& gradients) {
  HEADRACE_ASSERT(!gradients.empty());
  return at::linalg_vector_norm(at::stack(at::_foreach_norm(gradients)));
}

void clip_to_norm(const std::vector<at::Tensor>& gradients, const at::Tensor& norm,
                  double max_norm) {
  if (!(max_norm > 0) || gradients.empty()) return;
  // The factor stays a tensor: to compare the norm on the host would wait for the device.
  const at::Tensor factor = norm.add(1e-6).reciprocal_().mul_(max_norm).clamp_max_(1);
  // The fast kernel needs a factor of the gradients' own type.
  at::ScalarType type = gradients[0].scalar_type();
  for (const at::Tensor& gradient : gradients) {
    type = c10::promoteTypes(type, gradient.scalar_type());
  }
  at::_foreach_mul_(gradients, factor.to(type));
}

at::Tensor clip_gradients(const std::vector<at::Tensor>& gradients, double max_norm) {
  if (gradients.empty()) return at::zeros({});
  at::Tensor norm = total_norm(gradients);
  clip_to_norm(gradients, norm, max_norm);
  return norm;
}

}  // namespace headrace::trainer
