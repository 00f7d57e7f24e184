# troupe_library(NAME SOURCES... [LINK TARGETS...]) defines the static library troupe_NAME.
function(troupe_library name)
  cmake_parse_arguments(PARSE_ARGV 1 arg "" "" LINK)
  add_library(troupe_${name} STATIC ${arg_UNPARSED_ARGUMENTS})
  target_link_libraries(troupe_${name} PUBLIC troupe_options ${arg_LINK})
endfunction()

# Parsing other people's headers is most of a unit's time, so they are parsed once.
set(common_headers
  <algorithm> <array> <charconv> <chrono> <cmath> <deque> <filesystem> <functional> <list> <map>
  <memory> <numeric> <optional> <random> <ranges> <set> <span> <stop_token> <string>
  <unordered_map> <variant> <vector> <boost/json/parse.hpp> <boost/json/serialize.hpp>
  <boost/json/value.hpp> <fmt/format.h> <spdlog/spdlog.h>)
set(caf_headers <caf/send.hpp> <caf/typed_actor.hpp> <caf/typed_event_based_actor.hpp>)

# troupe_headers(NAME HEADERS...) defines the target troupe_NAME_headers, which precompiles them.
function(troupe_headers name)
  file(CONFIGURE OUTPUT ${name}_headers.cpp CONTENT "")
  add_library(troupe_${name}_headers OBJECT ${CMAKE_CURRENT_BINARY_DIR}/${name}_headers.cpp)
  target_link_libraries(troupe_${name}_headers PRIVATE troupe_options Boost::json spdlog::spdlog)
  target_precompile_headers(troupe_${name}_headers PRIVATE ${ARGN})
endfunction()
troupe_headers(common ${common_headers})
troupe_headers(caf ${common_headers} ${caf_headers})

# troupe_folder([USES FOLDERS...] [LINK TARGETS...] [CAF SOURCES...] [EXCEPT PATTERN]) makes the
# sources below the current folder into its one target, troupe_FOLDER. CAF names those of them that
# include CAF. scripts/layout.py lets a folder include only those that it USES, and theirs.
function(troupe_folder)
  cmake_parse_arguments(PARSE_ARGV 0 arg "" EXCEPT "USES;LINK;CAF")
  cmake_path(GET CMAKE_CURRENT_SOURCE_DIR FILENAME name)
  file(GLOB_RECURSE sources CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR} *.cpp)
  if(arg_EXCEPT)
    list(FILTER sources EXCLUDE REGEX ${arg_EXCEPT})
  endif()
  list(TRANSFORM arg_USES PREPEND troupe_)
  if(arg_CAF)
    list(REMOVE_ITEM sources ${arg_CAF})
    # A target can have only one precompiled header.
    add_library(troupe_${name}_caf OBJECT ${arg_CAF})
    target_link_libraries(troupe_${name}_caf PRIVATE troupe_options ${arg_USES} ${arg_LINK})
    target_precompile_headers(troupe_${name}_caf REUSE_FROM troupe_caf_headers)
    list(APPEND sources $<TARGET_OBJECTS:troupe_${name}_caf>)
  endif()
  troupe_library(${name} ${sources} LINK ${arg_USES} ${arg_LINK})
  target_precompile_headers(troupe_${name} REUSE_FROM troupe_common_headers)
endfunction()
