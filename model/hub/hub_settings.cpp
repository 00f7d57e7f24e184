#include "model/hub/hub_settings.hpp"

#include "model/hub/storage.hpp"

#include <algorithm>
#include <sstream>

namespace troupe {
namespace {

using hub::environment;
using hub::path_from_environment;

bool is_switched_on(const char* variable) {
  std::string value = environment(variable).value_or("");
  std::ranges::transform(value, value.begin(), [](unsigned char c) { return std::tolower(c); });
  return value == "1" || value == "on" || value == "yes" || value == "true";
}

/// Returns `preferred` if that variable is set, since it then hides `older`.
const char* either(const char* preferred, const char* older) {
  return environment(preferred) ? preferred : older;
}

duration seconds_in(const char* variable, duration fallback) {
  int seconds = 0;
  std::istringstream(environment(variable).value_or("")) >> seconds;
  return seconds > 0 ? std::chrono::seconds(seconds) : fallback;
}

std::string read_token(const std::filesystem::path& home) {
  // A token that was pasted, or read from a secret, often ends in a line break.
  std::string token;
  std::istringstream(environment(either("HF_TOKEN", "HUGGING_FACE_HUB_TOKEN")).value_or("")) >>
      token;
  if (!token.empty())
    return token;
  return hub::read_note(path_from_environment("HF_TOKEN_PATH").value_or(home / "token"))
      .value_or("");
}

} // namespace

hub_settings hub_settings::from_environment() {
  hub_settings settings;
  settings.endpoint = environment("HF_ENDPOINT").value_or(settings.endpoint);
  while (settings.endpoint.ends_with('/'))
    settings.endpoint.pop_back();

  const std::filesystem::path home =
      path_from_environment("HF_HOME").value_or(hub::user_cache_folder() / "huggingface");
  settings.cache =
      path_from_environment(either("HF_HUB_CACHE", "HUGGINGFACE_HUB_CACHE")).value_or(home / "hub");

  settings.withholds_token = is_switched_on("HF_HUB_DISABLE_IMPLICIT_TOKEN");
  if (!settings.withholds_token)
    settings.token = read_token(home);
  if (const char* variable = either("HF_HUB_OFFLINE", "TRANSFORMERS_OFFLINE");
      is_switched_on(variable))
    settings.offline_by = variable;
  settings.makes_links = !is_switched_on("HF_HUB_DISABLE_SYMLINKS");
  settings.shows_progress = !is_switched_on("HF_HUB_DISABLE_PROGRESS_BARS");
  settings.stall_timeout = seconds_in("HF_HUB_DOWNLOAD_TIMEOUT", settings.stall_timeout);
  settings.answer_timeout = seconds_in("HF_HUB_ETAG_TIMEOUT", settings.answer_timeout);
  return settings;
}

} // namespace troupe
