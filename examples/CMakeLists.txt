add_executable(chat chat.cpp)
target_link_libraries(chat PRIVATE troupe_options Boost::json CURL::libcurl)

foreach(example cluster_client custom_service embedded_node)
  add_executable(${example} ${example}.cpp)
  target_link_libraries(${example} PRIVATE troupe_options troupe::troupe)
endforeach()

if(TARGET troupe_cuda)
  find_package(CUDAToolkit REQUIRED)
  enable_language(CUDA)
  # Apart, since nvcc need not take the C++20 that Troupe's headers ask for.
  add_library(cuda_kernel STATIC cuda_kernel.cu)
  set_target_properties(cuda_kernel PROPERTIES CUDA_STANDARD 17)
  target_link_libraries(cuda_kernel PUBLIC CUDA::cudart_static)
  add_executable(cuda_service cuda_service.cpp)
  target_link_libraries(cuda_service PRIVATE cuda_kernel troupe_options troupe::troupe)
endif()
