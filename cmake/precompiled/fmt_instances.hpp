#pragma once

#include <fmt/core.h>

// fmt 9 has this in its library but does not say so. Each unit that logs would compile it again,
// which takes three seconds.
extern template void fmt::detail::vformat_to<char>(fmt::detail::buffer<char>&, fmt::string_view,
                                                   fmt::format_args, fmt::detail::locale_ref);
