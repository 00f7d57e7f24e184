#include "cmake/precompiled/fmt_instances.hpp"

#include <fmt/format.h>

// libfmt may export a copy too, but that runs 15% more instructions.
#if FMT_VERSION / 10000 == 9
template void fmt::detail::vformat_to<char>(fmt::detail::buffer<char>&, fmt::string_view,
                                            fmt::format_args, fmt::detail::locale_ref);
#endif
