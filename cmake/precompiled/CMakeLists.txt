# Other people's headers are parsed once, and not in every unit. Each is named in angle brackets,
# since an absolute path would keep ccache from serving another checkout.
set(common_headers
  <algorithm> <array> <charconv> <chrono> <cmath> <deque> <filesystem> <functional> <list> <map>
  <memory> <numeric> <optional> <random> <ranges> <set> <span> <stop_token> <string>
  <unordered_map> <variant> <vector> <boost/json/parse.hpp> <boost/json/serialize.hpp>
  <boost/json/value.hpp> <fmt/format.h> <spdlog/spdlog.h> <cmake/precompiled/fmt_instances.hpp>)

# troupe_headers(NAME HEADERS...) defines the target troupe_NAME_headers, which precompiles the
# common headers and then those given.
function(troupe_headers name)
  file(CONFIGURE OUTPUT ${name}_headers.cpp CONTENT "")
  add_library(troupe_${name}_headers OBJECT ${CMAKE_CURRENT_BINARY_DIR}/${name}_headers.cpp)
  target_link_libraries(troupe_${name}_headers PRIVATE troupe_options Boost::json spdlog::spdlog)
  target_precompile_headers(troupe_${name}_headers PRIVATE ${common_headers} ${ARGN})
endfunction()

troupe_headers(common)
troupe_headers(caf <caf/send.hpp> <caf/typed_actor.hpp> <caf/typed_event_based_actor.hpp>)
set(common_headers ${common_headers} PARENT_SCOPE)
# Whatever uses the precompiled headers must link this.
set(troupe_fmt_instances ${CMAKE_CURRENT_SOURCE_DIR}/fmt_instances.cpp PARENT_SCOPE)
