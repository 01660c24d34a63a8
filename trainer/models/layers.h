#pragma once

#include <torch/nn/module.h>

namespace headrace::trainer {

// A module that only gives its children a common name.
inline torch::nn::Module& add_scope(torch::nn::Module& parent, const std::string& name) {
  return *parent.register_module(name, std::make_shared<torch::nn::Module>());
}

}  // namespace headrace::trainer
