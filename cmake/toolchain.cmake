set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)

if(PROJECT_IS_TOP_LEVEL AND NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release CACHE STRING "" FORCE)
endif()
# -O3 gains nothing on kernels that are vectorised by hand, and compiles actors more slowly.
set(CMAKE_CXX_FLAGS_RELEASE "-O2 -DNDEBUG")

# Clang's precompiled headers hold the paths and times of one checkout, so ccache cannot share them.
if(NOT CMAKE_CXX_COMPILER_ID STREQUAL "GNU")
  set(CMAKE_DISABLE_PRECOMPILE_HEADERS ON)
endif()

find_program(CCACHE ccache)
if(CCACHE AND NOT CMAKE_CXX_COMPILER_LAUNCHER)
  set(CMAKE_CXX_COMPILER_LAUNCHER
      ${CMAKE_CURRENT_LIST_DIR}/with_ccache.sh ${PROJECT_SOURCE_DIR} ${CCACHE})
endif()

add_library(troupe_options INTERFACE)
target_include_directories(troupe_options INTERFACE ${PROJECT_SOURCE_DIR})
set(troupe_cxx_flags
    -Wall -Wextra -Wpedantic -Wshadow -Wconversion -Wno-sign-conversion
    -Wno-missing-field-initializers
    # g++ 12 reports overlaps that cannot happen in std::string's operator+ (GCC bug 105329).
    $<$<CXX_COMPILER_ID:GNU>:-Wno-restrict>
    $<$<BOOL:${TROUPE_WARNINGS_AS_ERRORS}>:-Werror>
    # Inside a project that has chosen no build type, the kernels must still be fast.
    $<$<CONFIG:>:-O2>
    # Fusing is always explicit, so that a loop's body and its tail round alike.
    -ffp-contract=off)
target_compile_options(troupe_options INTERFACE "$<$<COMPILE_LANGUAGE:CXX>:${troupe_cxx_flags}>")
