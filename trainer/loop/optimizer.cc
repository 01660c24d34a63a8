#include "headrace/trainer/optimizer.h"

#include <ATen/ops/_foreach_add.h>
#include <ATen/ops/_foreach_mul.h>
#include <ATen/ops/_fused_adamw.h>
#include <ATen/ops/_fused_sgd.h>
#include <ATen/ops/zeros.h>
#include <ATen/ops/zeros_like.h>
#include <c10/core/GradMode.h>

#include <algorithm>
#include <utility>

#include "headrace/error.h"
#include "trainer/loop/patterns.h"

namespace headrace::trainer {

using Kind = OptimizerOptions::Kind;

Optimizer::Optimizer(const Tensors& parameters, OptimizerOptions options)
    : options_(std::move(options)) {
  for (const ParameterGroup& group : options_.groups) {
    groups_.push_back({group.name, group.lr.value_or(options_.lr),
                       group.weight_decay.value_or(options_.weight_decay)});
  }
  groups_.push_back({"default", options_.lr, options_.weight_decay});

  for (const auto& item : parameters) {
    const std::string& name = item.first;
    const at::Tensor& parameter = item.second;
    if (!parameter.requires_grad()) continue;
    const auto fit = std::ranges::find_if(options_.groups, [&](const ParameterGroup& group) {
      return matches(group.match, name) || (group.vectors && parameter.dim() <= 1);
    });
    Group& group = groups_[fit - options_.groups.begin()];
    const auto scalar = [&] { return at::zeros({}, parameter.options().dtype(at::kFloat)); };
    const auto keep = [&](std::vector<at::Tensor>& list, const char* what, at::Tensor tensor) {
      list.push_back(tensor);
      state_.emplace_back(name + what, std::move(tensor));
    };
    if (group.lists.parameters.empty()) {
      group.scheduled_lr = scalar();
      group.shrink = scalar();
    }
    group.lists.parameters.push_back(parameter);
    if (options_.kind == Kind::kAdamw) {
      keep(group.lists.first_moments, ".exp_avg", at::zeros_like(parameter));
      keep(group.lists.second_moments, ".exp_avg_sq", at::zeros_like(parameter));
      keep(group.lists.steps, ".step", scalar());
    } else if (options_.momentum > 0) {
      keep(group.lists.first_moments, ".momentum_buffer", at::zeros_like(parameter));
    }
  }

  if (groups_.back().lists.parameters.empty()) groups_.pop_back();
  for (const Group& group : groups_) {
    if (!group.lists.parameters.empty()) continue;
    throw ArgumentError("the optimizer's group '" + group.name +
                        "' gets no parameter; check its 'match', or set 'vectors'");
  }
  set_factor(1);
}

void Optimizer::set_factor(double factor) {
  if (std::exchange(factor_, factor) == factor) return;
  for (const Group& group : groups_) {
    group.scheduled_lr.fill_(group.lr * factor);
    if (options_.kind == Kind::kSgdw) group.shrink.fill_(1 - group.weight_decay * factor);
  }
}

void Optimizer::step(const std::optional<at::Tensor>& skip) {
  const c10::NoGradGuard no_grad;
  for (const Group& group : groups_) step(group, skip);
}

void Optimizer::step(const Group& group, const std::optional<at::Tensor>& skip) const {
  Lists active;
  std::vector<at::Tensor> gradients;
  for (std::size_t i = 0; i < group.lists.parameters.size(); ++i) {
    const at::Tensor& gradient = group.lists.parameters[i].grad();
    if (!gradient.defined()) continue;
    gradients.push_back(gradient);
    for (const auto list :
         {&Lists::parameters, &Lists::first_moments, &Lists::second_moments, &Lists::steps}) {
      if (!(group.lists.*list).empty()) (active.*list).push_back((group.lists.*list)[i]);
    }
  }
  if (gradients.empty()) return;

  if (options_.kind == Kind::kAdamw) {
    const at::Tensor one = skip ? skip->neg().add_(1) : group.scheduled_lr.new_ones({});
    at::_foreach_add_(active.steps, one);
    at::_fused_adamw_(active.parameters, gradients, active.first_moments, active.second_moments, {},
                      active.steps, group.scheduled_lr, options_.beta1, options_.beta2,
                      group.weight_decay, options_.eps, /*amsgrad=*/false, /*maximize=*/false, {},
                      skip);
    return;
  }
  const bool decoupled = options_.kind == Kind::kSgdw;
  if (decoupled && group.weight_decay > 0) {
    at::_foreach_mul_(active.parameters,
                      skip ? group.shrink.masked_fill(skip->gt(0), 1) : group.shrink);
  }
  // With no dampening, a momentum of zeros makes the first step like any other.
  at::_fused_sgd_(active.parameters, gradients, active.first_moments,
                  decoupled ? 0 : group.weight_decay, options_.momentum, group.scheduled_lr,
                  /*dampening=*/0, options_.nesterov, /*maximize=*/false, /*is_first_step=*/false,
                  {}, skip);
}

void Optimizer::zero_grad() {
  for (const Group& group : groups_) {
    for (const at::Tensor& parameter : group.lists.parameters) parameter.mutable_grad().reset();
  }
}

std::vector<at::Tensor> Optimizer::gradients() const {
  std::vector<at::Tensor> all;
  for (const Group& group : groups_) {
    for (const at::Tensor& parameter : group.lists.parameters) {
      if (parameter.grad().defined()) all.push_back(parameter.grad());
    }
  }
  return all;
}

Scalars Optimizer::learning_rates() const {
  Scalars rates;
  for (const Group& group : groups_) rates.emplace_back(group.name, group.lr * factor_);
  return rates;
}

}  // namespace headrace::trainer
