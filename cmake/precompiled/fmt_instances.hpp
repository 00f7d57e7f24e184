#pragma once

#include <fmt/core.h>

// With fmt 9, each unit that logs would compile the whole formatter, which takes three seconds.
#if FMT_VERSION / 10000 == 9
extern template void fmt::detail::vformat_to<char>(fmt::detail::buffer<char>&, fmt::string_view,
                                                   fmt::format_args, fmt::detail::locale_ref);
#endif
