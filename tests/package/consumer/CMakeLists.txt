# An outside project, which test_package.py copies along with the custom service's sources.
cmake_minimum_required(VERSION 3.25)
project(consumer LANGUAGES CXX)

if(DEFINED REPOSITORY)
  include(FetchContent)
  FetchContent_Declare(troupe GIT_REPOSITORY ${REPOSITORY} GIT_TAG main)
  FetchContent_MakeAvailable(troupe)
else()
  find_package(troupe 0.1 REQUIRED)
endif()

add_executable(consumer custom_service.cpp)
target_link_libraries(consumer PRIVATE troupe::troupe)
