headrace_library(transforms
  SOURCES annotation_ops.cc batch.cc batch_ops.cc canvas.cc colour_ops.cc container_ops.cc emit.cc erase_ops.cc
    follow.cc geometry_ops.cc kernels.cc lambdas.cc output_ops.cc patch.cc pipeline.cc plan.cc
    policy_ops.cc step.cc table.cc transforms.cc warp_ops.cc
  PUBLIC headrace::base
  PRIVATE headrace::codecs fmt::fmt hwy::hwy)
# They share their headers, which take most of the time to compile.
set_target_properties(headrace_transforms PROPERTIES UNITY_BUILD ON UNITY_BUILD_MODE GROUP)
set_source_files_properties(annotation_ops.cc batch.cc batch_ops.cc container_ops.cc erase_ops.cc lambdas.cc
  output_ops.cc step.cc table.cc PROPERTIES UNITY_GROUP table)
set_source_files_properties(colour_ops.cc geometry_ops.cc patch.cc policy_ops.cc warp_ops.cc
  PROPERTIES UNITY_GROUP pixels)
set_source_files_properties(follow.cc pipeline.cc plan.cc PROPERTIES UNITY_GROUP plan)
