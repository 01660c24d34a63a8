#include "headrace/transforms.h"

namespace headrace {
namespace {

std::vector<double> one(double value) { return {value}; }

}  // namespace

Op RandomCrop(const Numbers& size, const Numbers& padding, bool pad_if_needed, const Numbers& fill,
              const std::string& padding_mode) {
  return Op::make("RandomCrop", {{"size", size.values},
                                 {"padding", padding.values},
                                 {"pad_if_needed", one(pad_if_needed ? 1 : 0)},
                                 {"fill", fill.values},
                                 {"padding_mode", padding_mode}});
}

Op CenterCrop(const Numbers& size) { return Op::make("CenterCrop", {{"size", size.values}}); }

Op Pad(const Numbers& padding, const Numbers& fill, const std::string& padding_mode) {
  return Op::make(
      "Pad", {{"padding", padding.values}, {"fill", fill.values}, {"padding_mode", padding_mode}});
}

Op RandomHorizontalFlip(double p) { return Op::make("RandomHorizontalFlip", {{"p", one(p)}}); }

Op RandomVerticalFlip(double p) { return Op::make("RandomVerticalFlip", {{"p", one(p)}}); }

Op Resize(const Numbers& size, const std::string& interpolation, int max_size) {
  return Op::make(
      "Resize",
      {{"size", size.values}, {"interpolation", interpolation}, {"max_size", one(max_size)}});
}

Op RandomResizedCrop(const Numbers& size, const Numbers& scale, const Numbers& ratio,
                     const std::string& interpolation) {
  return Op::make("RandomResizedCrop", {{"size", size.values},
                                        {"scale", scale.values},
                                        {"ratio", ratio.values},
                                        {"interpolation", interpolation}});
}

Op ToTensor() { return Op::make("ToTensor"); }

Op Normalize(const Numbers& mean, const Numbers& std) {
  return Op::make("Normalize", {{"mean", mean.values}, {"std", std.values}});
}

Op ToDtype(DType dtype, bool scale) {
  return Op::make("ToDtype",
                  {{"dtype", std::string(name_of(dtype))}, {"scale", one(scale ? 1 : 0)}});
}

Op ChannelsLast() { return Op::make("ChannelsLast"); }

}  // namespace headrace
