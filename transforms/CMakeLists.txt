headrace_library(transforms
  SOURCES ops/annotation_ops.cc run/batch.cc ops/batch_ops.cc ops/colour_ops.cc ops/container_ops.cc
    ops/erase_ops.cc run/follow.cc
    ops/geometry_ops.cc ops/lambdas.cc ops/output_ops.cc run/patch.cc plan/pipeline.cc
    ops/policy_ops.cc plan/step.cc ops/table.cc
    ops/transforms.cc ops/warp_ops.cc
  ALONE run/canvas.cc kernels/emit.cc kernels/kernels.cc
  PUBLIC headrace::base
  PRIVATE headrace::codecs fmt::fmt hwy::hwy)
