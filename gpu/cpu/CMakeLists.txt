troupe_library(gpu_cpu
  attention.cpp attention_plan.cpp cpu_backend.cpp cpu_ceilings.cpp cpu_program.cpp draw.cpp
  encoder_kernels.cpp float_tiles.cpp host_limits.cpp int8_tiles.cpp memory.cpp packing.cpp
  products.cpp rows.cpp thread_team.cpp
  LINK troupe_base hwy::hwy Threads::Threads)
# The kernels keep arrays of vectors, which SVE's sizeless types forbid; those CPUs run NEON.
target_compile_definitions(troupe_gpu_cpu PUBLIC
  "HWY_DISABLED_TARGETS=(HWY_SSSE3|HWY_SVE|HWY_SVE2|HWY_SVE_256|HWY_SVE2_128)")
