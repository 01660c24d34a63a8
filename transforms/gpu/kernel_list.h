#pragma once

// Applies the macro EACH to the name of each kernel. nvcc's entry points, the launcher's look-up
// and the stand-in driver all come from this one list.
#define HEADRACE_EACH_KERNEL(EACH) \
  EACH(decode_huffman)             \
  EACH(inverse_dct)                \
  EACH(convert_colour)             \
  EACH(unpack_planes)              \
  EACH(compute_weights)            \
  EACH(resize_lines)               \
  EACH(edit_pixels)                \
  EACH(write_values)               \
  EACH(mix_images)

namespace headrace::gpu {

#define HEADRACE_ENUMERATOR(name) name,
enum class Kernel { HEADRACE_EACH_KERNEL(HEADRACE_ENUMERATOR) };
#undef HEADRACE_ENUMERATOR

// The entry points' names, in the same order.
#define HEADRACE_ENTRY_NAME(name) "headrace_" #name,
inline constexpr const char* kKernelNames[] = {HEADRACE_EACH_KERNEL(HEADRACE_ENTRY_NAME)};
#undef HEADRACE_ENTRY_NAME

}  // namespace headrace::gpu
