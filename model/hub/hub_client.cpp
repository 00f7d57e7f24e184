#include "model/hub/hub_client.hpp"

#include "base/progress_display.hpp"
#include "model/hub/storage.hpp"

#include <boost/json/parse.hpp>
#include <fmt/core.h>
#include <spdlog/spdlog.h>

#include <algorithm>
#include <charconv>
#include <condition_variable>
#include <sstream>

namespace troupe::hub {
namespace {

namespace fs = std::filesystem;
using namespace std::chrono_literals;

/// A file that nearly every model has, though most in GGUF format do not.
constexpr const char* usual_file = "config.json";
constexpr int attempts_max = 5;
constexpr int redirects_max = 10;
/// The hub lists a thousand files on a page.
constexpr int pages_max = 100;
constexpr std::size_t listed_files_max = 100'000;
constexpr std::size_t path_bytes_max = 1024;
/// The hub counts requests in windows of five minutes.
constexpr std::uint64_t retry_after_seconds_max = 600;

/// The hub is overloaded or failing, and may say when to come back.
struct hub_busy : net::http_error {
  hub_busy(const std::string& message, duration wait)
      : net::http_error(message, true), retry_after(wait) {}

  duration retry_after;
};

std::optional<std::uint64_t> to_number(std::string_view text) {
  std::uint64_t number = 0;
  const auto [end, error] = std::from_chars(text.begin(), text.end(), number);
  return error == std::errc() && end == text.end() ? std::optional(number) : std::nullopt;
}

/// The number after `key` in an item such as `"resolvers";r=0;t=55`.
std::optional<std::uint64_t> parameter_of(std::string_view item, std::string_view key) {
  const std::size_t at = item.find(key);
  if (at == item.npos)
    return std::nullopt;
  item.remove_prefix(at + key.size());
  return to_number(item.substr(0, item.find(';')));
}

/// How long the hub asks to be left alone: until each used-up quota is renewed, or as Retry-After
/// says.
duration asked_wait(const net::http_head& reply) {
  std::uint64_t seconds = to_number(reply.header("retry-after")).value_or(0);
  std::string quotas = reply.header("ratelimit");
  std::erase(quotas, ' ');
  std::istringstream items(quotas);
  for (std::string item; std::getline(items, item, ',');)
    if (const auto left = parameter_of(item, ";t="); left && parameter_of(item, ";r=") == 0)
      seconds = std::max(seconds, *left + 1); // The hub rounds down.
  return std::chrono::seconds(std::min(seconds, retry_after_seconds_max));
}

/// Large files are answered with a redirect, whose own headers describe them.
std::string etag_of(const net::http_head& reply) {
  std::string tag = reply.header("x-linked-etag");
  if (tag.empty() && reply.status == 200)
    tag = reply.header("etag");
  if (tag.starts_with("W/"))
    tag.erase(0, 2);
  std::erase(tag, '"');
  return tag;
}

void require_space(const fs::path& folder, std::uint64_t bytes) {
  std::error_code unknown;
  const fs::space_info space = fs::space(folder, unknown);
  if (!unknown && space.capacity > 0 && space.available < bytes)
    throw std::runtime_error(
        fmt::format("it needs {} more, and the disk of {} has {} free; make room, or set HF_HOME "
                    "to a folder on another disk",
                    format_size(bytes), folder.string(), format_size(space.available)));
}

/// The query of the link to a listing's next page, as in `<https://host/path?cursor=x>;
/// rel="next"`. The rest of the link is not used: a mirror may leave the hub's own host there, and
/// the token must go to no other.
std::optional<std::string> next_page_query(const net::http_head& reply) {
  std::istringstream links(reply.header("link"));
  std::string url;
  std::string parameters;
  std::getline(links, parameters, '<');
  while (std::getline(links, url, '>') && std::getline(links, parameters, '<')) {
    std::erase_if(parameters, [](char c) { return c == ' ' || c == '"'; });
    if (parameters.find(";rel=next") == std::string::npos)
      continue;
    if (url.find('?') == std::string::npos)
      throw std::runtime_error("the link to the next page of its files has no query");
    return url.substr(url.find('?'));
  }
  return std::nullopt;
}

} // namespace

hub_client::hub_client(hub_settings settings, std::string repository, std::stop_token stop)
    : settings_(std::move(settings)), repository_(std::move(repository)), stop_(std::move(stop)) {}

std::string hub_client::resolve(const std::string& revision) {
  std::string commit;
  persist([&] {
    const net::http_head reply = head(revision, usual_file, patient_timeout());
    commit = reply.header("x-repo-commit");
    if (reply.status == 404 && commit.empty() && reply.header("x-error-code").empty()) {
      commit = look_up_commit(revision); // A mirror says nothing of a file that it lacks.
      if (is_hex(commit, sha1_digits) && !confirm_absence(commit, usual_file, patient_timeout()))
        commit.clear();
    }
    if (reply.status >= 400 && (reply.status != 404 || commit.empty()))
      throw_refusal(reply);
  });
  if (!is_hex(commit, sha1_digits))
    throw std::runtime_error(
        fmt::format("{} names no commit, as a hub would; check HF_ENDPOINT", settings_.endpoint));
  return commit;
}

file_facts hub_client::describe(const std::string& commit, const std::string& file) {
  file_facts facts;
  persist([&] { facts = describe_once(commit, file, patient_timeout()); });
  return facts;
}

file_facts hub_client::describe_if_reachable(const std::string& commit, const std::string& file) {
  try {
    return describe_once(commit, file, settings_.answer_timeout);
  } catch (const hub_busy&) {
    return describe(commit, file);
  }
}

std::vector<std::string> hub_client::list(const std::string& commit, if_away then) {
  if (const auto known = listings_.find(commit); known != listings_.end())
    return known->second;
  const std::string path = fmt::format("api/models/{}/tree/{}", repository_, commit);
  std::vector<std::string> files;
  std::optional<std::string> query = "?recursive=true";
  for (int pages = 0; query; ++pages) {
    if (pages == pages_max || files.size() > listed_files_max)
      throw std::runtime_error(
          fmt::format("the hub lists more than {} pages or {} files", pages_max, listed_files_max));
    const net::http_response page = get_page(path + *query, then);
    try {
      const boost::json::value entries = boost::json::parse(page.body);
      for (const boost::json::value& entry : entries.as_array())
        if (std::string file(entry.at("path").as_string());
            entry.at("type") == "file" && file.size() <= path_bytes_max && is_contained(file))
          files.push_back(std::move(file));
    } catch (const std::exception&) {
      throw std::runtime_error(fmt::format(
          "{} gives no list of files, as a hub would; check HF_ENDPOINT", settings_.endpoint));
    }
    query = next_page_query(page);
  }
  return listings_[commit] = std::move(files);
}

void hub_client::download(const hub_cache& cache, const std::string& commit,
                          const std::string& file, const file_facts& facts) {
  const open_file lock(cache.lock(facts.id));
  if (!lock.try_lock()) {
    spdlog::info("waiting for another process that is downloading {}", file);
    while (!lock.try_lock())
      pause(100ms);
  }
  if (cache.is_sound(commit, file, stop_))
    return;
  if (const fs::path blob = cache.blob(facts.id); !cache.matches(blob, facts.id, stop_)) {
    const open_file part(blob.string() + ".incomplete");
    download_checked(commit, file, facts, part);
    part.flush_to_disk(); // Other tools trust any blob, so a power cut must not leave half of one.
    if (fs::exists(blob)) { // It may be someone's own weights, copied through the link.
      const std::string aside = fmt::format("{}.changed-{}", blob.string(), std::time(nullptr));
      fs::rename(blob, aside);
      spdlog::warn("the changed file is kept as {}; delete it unless it is your own", aside);
    }
    fs::rename(part.path(), blob);
    cache.mark_checked(blob, facts.id);
  }
  cache.link(commit, file, facts.id);
}

void hub_client::download_checked(const std::string& commit, const std::string& file,
                                  const file_facts& facts, const open_file& part) {
  const std::uint64_t kept = part.size();
  if (facts.size > kept)
    require_space(part.path().parent_path(), *facts.size - kept);
  spdlog::info("downloading {} of {}{}{}", file, repository_,
               facts.size ? fmt::format(" ({})", format_size(*facts.size)) : "",
               kept > 0 ? ", going on from " + format_size(kept) : "");

  const auto file_id = facts.id.size() == sha256_digits ? file_sha256 : file_git_id;
  for (const bool last_chance : {false, true}) {
    persist([&] { download_rest(commit, file, facts, part); }, [&] { return part.size(); });
    if (file_id(part.path(), stop_) == facts.id)
      return;
    part.clear();
    if (!last_chance)
      spdlog::warn("{} does not match its checksum; downloading it again", file);
  }
  throw std::runtime_error("it was downloaded twice, and neither copy matched its checksum");
}

void hub_client::download_rest(const std::string& commit, const std::string& file,
                               const file_facts& facts, const open_file& part) {
  std::uint64_t done = part.size();
  net::http_request request = request_for(commit, file);
  if (done > 0)
    request.headers["Range"] = fmt::format("bytes={}-", done);

  std::optional<progress_display> display;
  const auto on_head = [&](const net::http_head& reply) {
    if (reply.status == 416 && done > 0) // Nothing is left to send; the checksum has the last word.
      return;
    if (reply.status != 200 && reply.status != 206)
      throw_refusal(reply);
    if (reply.status == 200) { // The server sends whole files only.
      part.clear();
      done = 0;
    }
    display.emplace(file, done, facts.size);
  };
  const auto on_body = [&](std::string_view bytes) {
    if (!display)
      return;
    done += bytes.size();
    if (facts.size && done > *facts.size) {
      part.clear();
      throw net::http_error("the hub sent more than the file's size", true);
    }
    part.append(bytes);
    if (settings_.shows_progress)
      display->show(done);
  };
  http_.stream(std::move(request), {on_head, on_body}, stop_);
  if (facts.size > done)
    throw net::http_error("the reply ended early", true);
}

net::http_request hub_client::request_to(const std::string& path) const {
  if (!settings_.offline_by.empty())
    throw std::runtime_error(fmt::format("it is not in {}, and {} is set", settings_.cache.string(),
                                         settings_.offline_by));
  return {.url = settings_.endpoint + "/" + path,
          .bearer_token = settings_.token,
          .stall_timeout = settings_.stall_timeout};
}

net::http_request hub_client::request_for(const std::string& revision,
                                          const std::string& file) const {
  std::string path = fmt::format("{}/resolve/{}", repository_, net::escape_url_segment(revision));
  for (const fs::path& segment : fs::path(file))
    path += "/" + net::escape_url_segment(segment.string());
  return request_to(path);
}

duration hub_client::patient_timeout() const {
  return std::max(settings_.answer_timeout, settings_.stall_timeout);
}

net::http_head hub_client::head(const std::string& revision, const std::string& file,
                                duration timeout) {
  net::http_request request = request_for(revision, file);
  request.method = "HEAD";
  request.follow_redirects = false;
  request.stall_timeout = timeout;
  for (int redirects = 0; redirects < redirects_max; ++redirects) {
    const net::http_response reply = http_.send(request, stop_);
    // A model that was renamed, or a mirror, redirects without describing the file.
    if (reply.status / 100 != 3 || reply.redirect_url.empty() || !etag_of(reply).empty())
      return {reply.status, reply.headers, reply.redirect_url};
    request.url = reply.redirect_url;
    if (!request.url.starts_with(settings_.endpoint + "/"))
      request.bearer_token.clear();
  }
  throw std::runtime_error(settings_.endpoint + " redirects without end");
}

std::string hub_client::look_up_commit(const std::string& revision) {
  const net::http_response reply =
      http_.send(request_to(fmt::format("api/models/{}/revision/{}", repository_,
                                        net::escape_url_segment(revision))),
                 stop_);
  boost::system::error_code malformed;
  const boost::json::value model = boost::json::parse(reply.body, malformed);
  const boost::json::value* commit = model.find_pointer("/sha", malformed);
  return commit != nullptr && commit->is_string() ? std::string(commit->get_string()) : "";
}

net::http_response hub_client::get_page(const std::string& path, if_away then) {
  net::http_request request = request_to(path);
  request.stall_timeout = then == if_away::give_up ? settings_.answer_timeout : patient_timeout();
  net::http_response page;
  const auto get = [&] {
    page = http_.send(request, stop_);
    if (page.status != 200)
      throw_refusal(page);
  };
  if (then == if_away::give_up)
    get();
  else
    persist(get);
  return page;
}

bool hub_client::confirm_absence(const std::string& commit, const std::string& file,
                                 duration timeout) {
  // Of a mirror that lists nothing, the most that can be known is that it serves the commit.
  const auto serves_commit = [&] { return head(commit, usual_file, timeout).status < 400; };
  std::vector<std::string> files;
  try {
    files = list(commit, if_away::give_up);
  } catch (const net::http_error&) {
    if (!serves_commit())
      throw;
    return true;
  } catch (const std::runtime_error&) {
    return serves_commit();
  }
  if (std::ranges::find(files, file) != files.end())
    throw std::runtime_error(
        fmt::format("{} lists {}, but answered 404 for it; try again later, or check HF_ENDPOINT",
                    settings_.endpoint, file));
  return !files.empty() || serves_commit();
}

file_facts hub_client::describe_once(const std::string& commit, const std::string& file,
                                     duration timeout) {
  const net::http_head reply = head(commit, file, timeout);
  const std::string code = reply.header("x-error-code");
  if (code == "EntryNotFound")
    return {};
  // Mirrors leave the code out. Absence is recorded for ever, so it must be the file's alone.
  if (reply.status == 404 && code.empty() && confirm_absence(commit, file, timeout))
    return {};
  if (reply.status >= 400)
    throw_refusal(reply);
  file_facts facts{
      .exists = true, .id = etag_of(reply), .size = to_number(reply.header("x-linked-size"))};
  if (!facts.size && reply.status == 200)
    facts.size = to_number(reply.header("content-length"));
  if (!is_blob_id(facts.id))
    throw std::runtime_error(
        fmt::format("{} gives no checksum, as a hub would; check HF_ENDPOINT", settings_.endpoint));
  return facts;
}

void hub_client::throw_refusal(const net::http_head& reply) const {
  const std::string code = reply.header("x-error-code");
  const std::string message = reply.header("x-error-message");
  const std::string answer = fmt::format("{} answered {}{}", settings_.endpoint, reply.status,
                                         message.empty() ? "" : ": " + message);
  if (reply.status == 408 || reply.status == 429 || reply.status >= 500)
    throw hub_busy(reply.status == 429 ? answer + " (its rate limit was reached)" : answer,
                   asked_wait(reply));
  if (settings_.withholds_token && (reply.status == 401 || reply.status == 403))
    throw std::runtime_error(
        fmt::format("the hub will not serve it without a token, and none is sent while "
                    "HF_HUB_DISABLE_IMPLICIT_TOKEN is set. Check the name, or unset that ({})",
                    answer));
  const bool has_token = !settings_.token.empty();
  if (code == "GatedRepo")
    throw std::runtime_error(fmt::format(
        "the model is gated{}. Accept its licence at {}/{}, and set HF_TOKEN to a token of that "
        "account",
        has_token ? ", and the token in use has no access to it" : "", settings_.endpoint,
        repository_));
  if (code == "RevisionNotFound")
    throw std::runtime_error("the hub has no such branch, tag or commit of this model");
  if (reply.status == 401 && has_token && code != "RepoNotFound")
    throw std::runtime_error(
        fmt::format("the token was refused; set HF_TOKEN to a valid one ({})", answer));
  // The hub does not tell strangers whether a private model exists.
  if (reply.status == 401 || reply.status == 403 || reply.status == 404) {
    const char* hint = repository_.find('/') != std::string::npos
                           ? ""
                           : ". A hub name begins with its owner, as in owner/model; for a model "
                             "of Ollama's, run `troupe serve --upstream http://127.0.0.1:11434`";
    throw unknown_model(
        fmt::format("it is neither a folder here nor a model that the hub will serve. Check the "
                    "name and any revision; for a private model, set HF_TOKEN ({}){}",
                    answer, hint));
  }
  throw std::runtime_error(answer);
}

void hub_client::persist(const std::function<void()>& attempt,
                         const std::function<std::uint64_t()>& progress) {
  std::uint64_t furthest = progress();
  for (int failures = 1;; ++failures) {
    try {
      attempt();
      return;
    } catch (const net::http_error& error) {
      check_stop(stop_);
      if (const std::uint64_t reached = progress(); reached > furthest) {
        furthest = reached;
        failures = 1;
      }
      const auto* busy = dynamic_cast<const hub_busy*>(&error);
      const std::string cause =
          busy ? error.what()
               : fmt::format("the connection to {} failed: {}", settings_.endpoint, error.what());
      if (!error.transient() || failures == attempts_max)
        throw std::runtime_error(cause);
      const duration wait = std::max(settings_.first_retry_delay * (1 << (failures - 1)),
                                     busy ? busy->retry_after : duration());
      spdlog::warn("{}; trying again in {}", cause, format_duration(wait));
      pause(wait);
    }
  }
}

void hub_client::pause(duration time) const {
  std::mutex mutex;
  std::unique_lock lock(mutex);
  std::condition_variable_any().wait_for(lock, stop_, time, [] { return false; });
  check_stop(stop_);
}

} // namespace troupe::hub
