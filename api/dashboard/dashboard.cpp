#include "api/dashboard/dashboard.hpp"

#include "api/dashboard/page_files.hpp"

#include <algorithm>

namespace troupe {
namespace {

/// With no trusted type allowed, the browser refuses to read any script's string as markup.
constexpr const char* content_security_policy =
    "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; "
    "base-uri 'none'; form-action 'none'; frame-ancestors 'none'; "
    "require-trusted-types-for 'script'; trusted-types 'none'";

const page_file* find_file(std::string_view path) {
  constexpr std::string_view folder = "/dashboard/";
  constexpr std::string_view index = "index.html";
  // The page names its files relative to itself, so it has no second address.
  if (path != "/" && (!path.starts_with(folder) || path.ends_with(index)))
    return nullptr;
  const std::span<const page_file> files = page_files();
  const auto found =
      std::ranges::find(files, path == "/" ? index : path.substr(folder.size()), &page_file::name);
  return found != files.end() ? &*found : nullptr;
}

const char* content_type(std::string_view name) {
  if (name.ends_with(".js"))
    return "text/javascript; charset=utf-8";
  if (name.ends_with(".css"))
    return "text/css; charset=utf-8";
  return name.ends_with(".svg") ? "image/svg+xml" : "text/html; charset=utf-8";
}

} // namespace

bool is_dashboard_path(std::string_view path) {
  return find_file(path) != nullptr;
}

net::outgoing_response dashboard_response(std::string_view path) {
  const page_file& file = *find_file(path);
  return {200,
          std::string(file.content),
          content_type(file.name),
          {{"Content-Security-Policy", content_security_policy},
           {"X-Content-Type-Options", "nosniff"},
           {"Cache-Control", "no-cache"}}};
}

} // namespace troupe
