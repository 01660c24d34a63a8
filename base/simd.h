#pragma once

// Include this before any Highway header. It picks the targets that kernels are compiled for:
// AVX2, AVX-512 with and without VBMI and VNNI, NEON, and a portable fallback. Each further
// target would cost build time and gain nothing.

#define HWY_WANT_AVX3_DL
#define HWY_DISABLED_TARGETS \
  (~(HWY_AVX2 | HWY_AVX3 | HWY_AVX3_DL | HEADRACE_NEON | HWY_EMU128 | HWY_SCALAR))
#define HEADRACE_NEON (HWY_NEON | HWY_NEON << 1)  // The second is NEON without AES.

// True while compiling the fallback, which may have only one lane: kernels use their scalar form.
#define HEADRACE_SCALAR_TARGET (HWY_TARGET == HWY_SCALAR || HWY_TARGET == HWY_EMU128)
