set(TROUPE_CUDA AUTO CACHE STRING "Build the CUDA back end: ON, OFF, or AUTO for where nvcc is")
set_property(CACHE TROUPE_CUDA PROPERTY STRINGS AUTO ON OFF)

# The version of the module's ABI follows the headers, so that nobody has to remember to raise it.
set(digests)
foreach(header ../backend.hpp ../ceilings.hpp ../operations.hpp ../tensors.hpp module.hpp
               ../../include/troupe/errors.hpp ../../base/token.hpp)
  file(SHA256 ${CMAKE_CURRENT_SOURCE_DIR}/${header} digest)
  string(APPEND digests ${digest})
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${header})
endforeach()
string(SHA256 abi ${digests})
add_library(troupe_cuda_abi INTERFACE)
target_compile_definitions(troupe_cuda_abi INTERFACE TROUPE_CUDA_ABI="${abi}")

troupe_library(gpu_cuda_loader loader.cpp)
target_link_libraries(troupe_gpu_cuda_loader PRIVATE troupe_cuda_abi ${CMAKE_DL_LIBS})

# The tests build these again, for a stand-in of CUDA.
set(host_sources batch_plan.cpp cuda_backend.cpp device.cpp module.cpp program.cpp)
list(TRANSFORM host_sources PREPEND ${CMAKE_CURRENT_SOURCE_DIR}/)
add_library(troupe_cuda_sources INTERFACE)
target_sources(troupe_cuda_sources INTERFACE ${host_sources})
target_link_libraries(troupe_cuda_sources INTERFACE troupe_base troupe_cuda_abi)
target_compile_options(troupe_cuda_sources INTERFACE $<$<COMPILE_LANGUAGE:CXX>:-fvisibility=hidden>)
target_link_options(troupe_cuda_sources INTERFACE LINKER:--as-needed LINKER:--exclude-libs,ALL)

if(NOT TROUPE_CUDA)
  return()
endif()
find_package(CUDAToolkit 12 QUIET)
if(TARGET CUDA::cublas)
  # An nvcc that refuses the system's C++ compiler must not stop the rest of the build.
  set(ENV{CUDACXX} ${CUDAToolkit_NVCC_EXECUTABLE})
  include(CheckLanguage)
  check_language(CUDA)
endif()
if(NOT TARGET CUDA::cublas OR NOT CMAKE_CUDA_COMPILER)
  unset(CMAKE_CUDA_COMPILER CACHE) # So that the next configuration looks again.
  if(NOT TROUPE_CUDA STREQUAL "AUTO")
    message(FATAL_ERROR "TROUPE_CUDA is ${TROUPE_CUDA}, but there is no working CUDA Toolkit 12 or later")
  endif()
  message(STATUS "No working CUDA Toolkit 12 or later: building without the CUDA back end")
  return()
endif()

# Code for 8.0 runs on every 8.x; later GPUs compile the PTX of 9.0 when they first load it.
set(CMAKE_CUDA_ARCHITECTURES 80-real 90 CACHE STRING "The GPUs that nvcc builds for")
enable_language(CUDA)

add_library(troupe_cuda MODULE attention.cu int8_kernels.cu row_kernels.cu sampling.cu)
target_link_libraries(troupe_cuda PRIVATE troupe_cuda_sources CUDA::cublas CUDA::cudart_static)
target_compile_options(troupe_cuda PRIVATE $<$<COMPILE_LANGUAGE:CUDA>:-lineinfo>)
if(TROUPE_WARNINGS_AS_ERRORS)
  target_compile_options(troupe_cuda PRIVATE $<$<COMPILE_LANGUAGE:CUDA>:-Werror=all-warnings>)
endif()
set_target_properties(troupe_cuda PROPERTIES
  CUDA_STANDARD 17 # CMake 3.25.1 knows no later one for nvcc.
  CUDA_VISIBILITY_PRESET hidden
  CUDA_COMPILER_LAUNCHER "${CMAKE_CXX_COMPILER_LAUNCHER}"
  LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
