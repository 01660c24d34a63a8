#include "headrace/trainer/precision.h"

#include <ATen/autocast_mode.h>

#include "headrace/torch.h"

namespace headrace::trainer {

Autocast::Autocast(at::Device device, DType precision)
    : device_(device.type()), active_(size_of(precision) < 4) {
  if (!active_) return;
  was_enabled_ = at::autocast::is_autocast_enabled(device_);
  previous_type_ = at::autocast::get_autocast_dtype(device_);
  at::autocast::set_autocast_enabled(device_, true);
  at::autocast::set_autocast_dtype(device_, to_torch(precision));
  at::autocast::increment_nesting();
}

Autocast::~Autocast() {
  if (!active_) return;
  // The cache holds casts of the weights, which the next update makes stale.
  if (at::autocast::decrement_nesting() == 0) at::autocast::clear_cache();
  at::autocast::set_autocast_enabled(device_, was_enabled_);
  at::autocast::set_autocast_dtype(device_, previous_type_);
}

LossScaler::LossScaler(double initial_scale, at::Device device)
    : scale_(at::full({}, initial_scale, at::device(device).dtype(at::kFloat))),
      good_steps_(at::zeros({}, at::device(device).dtype(at::kInt))) {}

at::Tensor LossScaler::unscale(const std::vector<at::Tensor>& gradients,
                               const std::function<bool(bool)>& on_any_rank) {
  at::Tensor overflow = unscale_and_check(gradients);
  if (on_any_rank) overflow.fill_(on_any_rank(overflow.item<float>() > 0) ? 1 : 0);
  update(overflow);
  return overflow;
}

at::Tensor LossScaler::unscale_and_check(const std::vector<at::Tensor>& gradients) const {
  at::Tensor overflow = at::zeros_like(scale_);
  at::_amp_foreach_non_finite_check_and_unscale_(gradients, overflow, scale_.reciprocal());
  return overflow;
}

void LossScaler::update(const at::Tensor& overflow) {
  at::_amp_update_scale_(scale_, good_steps_, overflow, /*scale_growth_factor=*/2,
                         /*scale_backoff_factor=*/0.5, /*growth_interval=*/2000);
}

}  // namespace headrace::trainer
