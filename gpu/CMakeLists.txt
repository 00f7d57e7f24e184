# The rest of cuda/ is a module that the program loads if there is a GPU.
troupe_folder(USES base LINK hwy::hwy Threads::Threads ${CMAKE_DL_LIBS}
  EXCEPT "^cuda/(batch_plan|cuda_backend|device|malloc_granule|module|packed_table|product|program)")
# The kernels keep arrays of vectors, which SVE's sizeless types forbid; those CPUs run NEON.
target_compile_definitions(troupe_gpu PUBLIC
  "HWY_DISABLED_TARGETS=(HWY_SSSE3|HWY_SVE|HWY_SVE2|HWY_SVE_256|HWY_SVE2_128)")
add_subdirectory(cuda)
