headrace_library(transforms
  SOURCES annotation_ops.cc batch.cc batch_ops.cc colour_ops.cc container_ops.cc erase_ops.cc follow.cc
    geometry_ops.cc lambdas.cc output_ops.cc patch.cc pipeline.cc policy_ops.cc step.cc table.cc
    transforms.cc warp_ops.cc
  ALONE canvas.cc emit.cc kernels.cc
  PUBLIC headrace::base
  PRIVATE headrace::codecs fmt::fmt hwy::hwy)
