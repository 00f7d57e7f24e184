# troupe_library(NAME SOURCES... [LINK TARGETS...]) defines the static library troupe_NAME.
function(troupe_library name)
  cmake_parse_arguments(PARSE_ARGV 1 arg "" "" LINK)
  add_library(troupe_${name} STATIC ${arg_UNPARSED_ARGUMENTS})
  target_link_libraries(troupe_${name} PUBLIC troupe_options ${arg_LINK})
endfunction()

# Its build folder is named in every compile command, so ccache needs that to be the same in a
# project that fetches Troupe.
add_subdirectory(cmake/precompiled ${CMAKE_BINARY_DIR}/troupe_precompiled)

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
