find_package(Catch2 REQUIRED)
include(Catch)

troupe_library(test_support support/main.cpp support/scratch_folder.cpp ${troupe_fmt_instances}
  LINK Boost::json Catch2::Catch2 spdlog::spdlog)
set_source_files_properties(support/scratch_folder.cpp PROPERTIES
  COMPILE_DEFINITIONS TROUPE_TEST_DATA="${CMAKE_CURRENT_SOURCE_DIR}/data")
target_compile_options(troupe_test_support PRIVATE -O0)

# The code under test is optimised; optimising the assertions would only slow the build.
set(test_flags -O0 -fPIC)
troupe_headers(test <tests/support/catch.hpp>)
target_compile_options(troupe_test_headers PRIVATE ${test_flags})

# troupe_test(NAME SOURCES... LINK TARGETS...) builds test_NAME and registers its cases with CTest.
function(troupe_test name)
  cmake_parse_arguments(PARSE_ARGV 1 arg "" "" LINK)
  add_executable(test_${name} ${arg_UNPARSED_ARGUMENTS})
  target_link_libraries(test_${name} PRIVATE troupe_test_support ${arg_LINK})
  target_compile_options(test_${name} PRIVATE ${test_flags})
  target_precompile_headers(test_${name} REUSE_FROM troupe_test_headers)
  set_target_properties(test_${name} PROPERTIES POSITION_INDEPENDENT_CODE OFF)
  catch_discover_tests(test_${name} TEST_PREFIX "${name}: " PROPERTIES TIMEOUT 300
    SKIP_REGULAR_EXPRESSION SKIPPED:) # See support/skip.hpp.
endfunction()

foreach(folder actors base bench cli fuzz gpu model net runtime simulator text)
  add_subdirectory(${folder})
endforeach()
