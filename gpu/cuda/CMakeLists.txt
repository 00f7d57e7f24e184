set(TROUPE_CUDA AUTO CACHE STRING "Build the CUDA back end: ON, OFF, or AUTO for where nvcc is")
set_property(CACHE TROUPE_CUDA PROPERTY STRINGS AUTO ON OFF)

# The version of the module's ABI follows the headers, so that nobody has to remember to raise it.
set(digests)
foreach(header ../backend.hpp ../ceilings.hpp ../operations.hpp ../tensors.hpp module.hpp)
  file(SHA256 ${CMAKE_CURRENT_SOURCE_DIR}/${header} digest)
  string(APPEND digests ${digest})
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${header})
endforeach()
string(SHA256 abi ${digests})
add_library(troupe_cuda_abi INTERFACE)
target_compile_definitions(troupe_cuda_abi INTERFACE TROUPE_CUDA_ABI="${abi}")

troupe_library(gpu_cuda_loader loader.cpp)
target_link_libraries(troupe_gpu_cuda_loader PRIVATE troupe_cuda_abi ${CMAKE_DL_LIBS})
