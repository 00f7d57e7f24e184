cmake_minimum_required(VERSION 3.25)
project(troupe VERSION 0.1.0 LANGUAGES CXX)

option(TROUPE_BUILD_TESTS "Build the tests, benchmarks and examples" OFF)
option(TROUPE_FUZZ "Build the fuzzers; the fuzz preset sets their compiler and flags" OFF)
option(TROUPE_WARNINGS_AS_ERRORS "Fail the build on a compiler warning" OFF)

include(cmake/toolchain.cmake)
include(cmake/dependencies.cmake)
include(cmake/folders.cmake)

foreach(folder base config net messages text gpu model api actors simulator runtime)
  add_subdirectory(${folder})
endforeach()
target_sources(troupe_base PRIVATE ${troupe_fmt_instances})

# A project that fetches Troupe gets the library alone.
if(PROJECT_IS_TOP_LEVEL OR TROUPE_BUILD_TESTS)
  add_subdirectory(cli)
  add_subdirectory(packaging)
endif()

if(TROUPE_BUILD_TESTS)
  enable_testing()
  add_subdirectory(examples)
  add_subdirectory(tests)
elseif(TROUPE_FUZZ)
  add_subdirectory(tests/fuzz)
endif()
