#include "actors/upstream/upstream_policy.hpp"

#include "actors/upstream/engine_recognition.hpp"
#include "api/api_error.hpp"
#include "api/relay/engine_json.hpp"
#include "api/relay/engine_response.hpp"
#include "api/request_path.hpp"

#include <boost/json/parse.hpp>
#include <spdlog/spdlog.h>

#include <algorithm>
#include <array>
#include <utility>

namespace troupe {
namespace {

namespace json = boost::json;

constexpr std::uint64_t max_listing_bytes = 16 << 20;
constexpr std::ptrdiff_t max_recent_prefixes = 64;

/// Engines keep administrative routes beside these, which their key would open to every client.
constexpr std::array inference_routes{"/v1/audio/speech",
                                      "/v1/chat/completions",
                                      "/v1/completions",
                                      "/v1/embeddings",
                                      "/v1/images/generations",
                                      "/v1/messages",
                                      "/v1/messages/count_tokens",
                                      "/v1/moderations",
                                      "/v1/rerank",
                                      "/v1/reranking",
                                      "/v1/responses",
                                      "/v1/responses/compact",
                                      "/v1/responses/input_tokens",
                                      "/v1/score"};

net::base_url read_url(const std::string& text) {
  try {
    net::base_url url = net::parse_base_url(text);
    for (std::string* form : {&url.whole, &url.shown})
      if (form->ends_with("/v1") && !form->ends_with("://v1"))
        form->resize(form->size() - 3);
    return url;
  } catch (const std::runtime_error& error) {
    const bool may_hold_secret = text.find_first_of("@?") != std::string::npos;
    throw std::runtime_error(fmt::format("--upstream {}is not a usable URL: {}",
                                         may_hold_secret ? "" : text + " ", error.what()));
  }
}

/// Ollama lists as NAME:latest what its users call NAME.
std::string without_default_tag(const std::string& id) {
  return id.ends_with(":latest") ? id.substr(0, id.rfind(':')) : id;
}

std::uint32_t context_of(const json::object& entry) {
  const json::value* length = entry.if_contains("max_model_len");
  json::error_code error;
  const auto tokens = length != nullptr ? length->to_number<std::uint32_t>(error) : 0;
  return error ? 0 : tokens;
}

} // namespace

engine_endpoint::engine_endpoint(const upstream_settings& settings)
    : url(read_url(settings.url)), routes(inference_routes.begin(), inference_routes.end()) {
  const auto refuse = [&](const std::string& why) {
    throw std::runtime_error(fmt::format("upstream {}: {}", url.shown, why));
  };
  if (!settings.api_key_env.empty()) {
    const char* key = std::getenv(settings.api_key_env.c_str());
    api_key = key != nullptr ? key : "";
    if (api_key.empty())
      refuse(fmt::format("api_key_env names {}, which is not set", settings.api_key_env));
    if (std::ranges::any_of(api_key, [](unsigned char c) { return c < ' '; }))
      refuse(fmt::format("the key in {} holds a control character", settings.api_key_env));
  }
  for (const std::string& path : settings.routes) {
    if (!is_plain_path(path))
      refuse(fmt::format("'{}' in routes is not a path in lower case, such as /v1/classify", path));
    routes.insert(tidy_path(path));
  }
  std::set<std::string> served;
  for (const auto& [id, name] : settings.models) {
    if (name.empty())
      refuse(fmt::format("the model {} is renamed to nothing", id));
    if (!served.insert(name).second)
      refuse(fmt::format("two models are renamed to {}", name));
  }
}

upstream_policy::upstream_policy(upstream_settings settings, address self, std::uint32_t coordinate)
    : endpoint_(settings), renames_(std::move(settings.models)), self_(self),
      coordinate_(coordinate) {}

void upstream_policy::follow(const std::string& node_name, draining phase) {
  urgent_ = urgent_ || node_name != node_name_ || phase != phase_;
  node_name_ = node_name;
  phase_ = phase;
  if (phase_ != draining::leaving)
    return;
  for (const auto& [id, each] : relays_)
    report(each.dispatcher,
           {.lease = each.lease, .failure = "its node is stopping", .requeued = requeue::moved});
  drop(std::nullopt);
}

void upstream_policy::apply(const orders& received) {
  for (const relay_start& order : received.relays)
    start(received.from, order);
  for (const sequence_credit& credit : received.credits)
    if (const auto found = transfers_.find({received.from, credit.lease});
        found != transfers_.end())
      decisions_.transfers.allowances[found->second] = std::uint64_t{credit.credit} << 10;
  for (const lease_id lease : received.cancels)
    if (const auto found = transfers_.find({received.from, lease}); found != transfers_.end())
      cancel(found->second);
}

net::http_request upstream_policy::request_for(const std::string& path) const {
  // Silence may be a model that is loading, so the deadlines are the callers'.
  return {.url = endpoint_.url.whole + path,
          .bearer_token = endpoint_.api_key,
          .follow_redirects = false,
          .stall_timeout = duration::max()};
}

void upstream_policy::start(address dispatcher, const relay_start& order) {
  const auto found = models_.find(order.service);
  if (phase_ == draining::leaving || found == models_.end()) {
    report(dispatcher, {.lease = order.lease,
                        .failure = "it no longer serves the model",
                        .requeued = requeue::moved});
    return;
  }
  if (!order.is_check && !endpoint_.routes.contains(order.path)) {
    const api_error refusal(404,
                            fmt::format("The route {:.200} is not relayed to this model's engine. "
                                        "The upstream's 'routes' setting can add it.",
                                        order.path),
                            "", "unknown_url");
    report(dispatcher,
           {.lease = order.lease, .status = 404, .bytes = openai_error(refusal), .last = true});
    return;
  }
  const net::transfer_id id = ++last_transfer_;
  net::http_request& request = decisions_.transfers.starts[id] = request_for(order.path);
  request.method = "POST";
  request.headers["Content-Type"] = "application/json";
  if (!order.label.empty())
    request.headers["x-request-id"] = order.label;
  request.body = with_model(order.body, found->second.id);
  decisions_.transfers.allowances[id] = std::uint64_t{order.credit} << 10;
  relays_[id] = {dispatcher,     order.lease,   order.service, estimate_size(order.body),
                 order.prefixes, order.is_check};
  transfers_[{dispatcher, order.lease}] = id;
  load_changed_ = true;
}

void upstream_policy::receive(const net::pump_news& news, instant now) {
  for (const auto& [id, progress] : news) {
    if (id == health_check_)
      read_health(progress, now);
    else if (relays_.contains(id))
      forward(id, progress);
  }
}

void upstream_policy::forward(net::transfer_id id, const net::transfer_progress& progress) {
  relay& each = relays_.at(id);
  relay_update update{.lease = each.lease, .bytes = progress.bytes};
  if (progress.head) {
    each.status = update.status = static_cast<std::uint16_t>(progress.head->status);
    update.content_type = progress.head->header("content-type");
    update.retry_after = progress.head->header("retry-after");
    each.size.prompt_tokens = 0;
    load_changed_ = true;
    if (each.status == 200) {
      std::vector<std::uint64_t>& recent = recent_prefixes_[each.service];
      recent.insert(recent.end(), each.prefixes.begin(), each.prefixes.end());
      recent.erase(recent.begin(),
                   recent.end() - std::min(std::ssize(recent), max_recent_prefixes));
    }
  }
  each.has_progressed = true;
  each.is_stalled = false;
  update.last = progress.ended && progress.failure.empty();
  // An engine's own words may quote the prompt, so they stay out of what is logged.
  update.failure = update.last && is_engine_fault(each.status)
                       ? fmt::format("it answered with status {}", each.status)
                       : progress.failure;
  update.requeued = update.failure.empty() ? requeue::no : requeue::failed;
  if (update.last && each.status / 100 == 2 && !each.is_check)
    ++served_[each.service];
  report(each.dispatcher, std::move(update));
  if (progress.ended)
    forget(id);
}

void upstream_policy::report(address dispatcher, relay_update update) {
  decisions_.reports.try_emplace(dispatcher, step_report{self_, dispatcher})
      .first->second.relayed.push_back(std::move(update));
}

void upstream_policy::drop(std::optional<address> dispatchers) {
  for (const auto& [owner, id] : std::map(transfers_))
    if (!dispatchers || dispatchers->covers(owner.first))
      cancel(id);
}

void upstream_policy::cancel(net::transfer_id id) {
  decisions_.transfers.cancels.push_back(id);
  forget(id);
}

void upstream_policy::forget(net::transfer_id id) {
  const auto ended = relays_.extract(id);
  transfers_.erase({ended.mapped().dispatcher, ended.mapped().lease});
  load_changed_ = true;
  in_use_.insert(ended.mapped().service);
}

void upstream_policy::check_health(instant now) {
  if (health_check_ != 0) {
    end_health_check(
        fmt::format("/v1/models did not answer within {}", format_duration(health_timeout)), now);
    return;
  }
  health_due_ = now + health_timeout;
  for (auto& [id, each] : relays_)
    each.has_progressed = false;
  get_for_health("/v1/models");
}

void upstream_policy::get_for_health(std::string_view path) {
  health_check_ = ++last_transfer_;
  health_response_ = {};
  decisions_.transfers.starts[health_check_] = request_for(std::string(path));
  decisions_.transfers.allowances[health_check_] = max_listing_bytes;
}

void upstream_policy::read_health(const net::transfer_progress& progress, instant now) {
  if (progress.head)
    health_response_.status = progress.head->status;
  health_response_.body += progress.bytes;
  if (health_response_.body.size() >= max_listing_bytes)
    end_health_check("/v1/models gave more than " + format_size(max_listing_bytes), now);
  else if (progress.ended && (entries_ || !progress.failure.empty()))
    end_health_check(progress.failure, now);
  else if (progress.ended)
    read_listing(std::exchange(health_response_, {}), now);
}

void upstream_policy::read_listing(const net::http_response& listing, instant now) {
  if (listing.status != 200) {
    const bool lacks_key = listing.status == 401 || listing.status == 403;
    end_health_check(fmt::format("/v1/models answered with status {}{}", listing.status,
                                 lacks_key ? "; check api_key_env" : ""),
                     now);
    return;
  }
  json::error_code error;
  json::value parsed = json::parse(listing.body, error);
  json::value* data = parsed.find_pointer("/data", error);
  if (data == nullptr ||
      !(data->is_array() || data->is_null())) { // Ollama's null is an empty list.
    end_health_check("/v1/models did not answer with a list of models", now);
    return;
  }
  entries_.emplace(data->is_array() ? std::move(data->get_array()) : json::array());
  if (const auto path = entries_->empty() ? "" : details_path(entries_->front()); !path.empty())
    get_for_health(path);
  else
    end_health_check({}, now);
}

/// Whether to wait for a silent engine is its dispatcher's choice, since that may have no other.
void upstream_policy::report_stalls(bool is_failing) {
  for (auto& [id, each] : relays_) {
    const bool is_stalled = is_failing && !each.has_progressed;
    if (std::exchange(each.is_stalled, is_stalled) || is_stalled)
      report(each.dispatcher, {.lease = each.lease, .stalled = is_stalled});
  }
}

/// A failing engine keeps its last models, so that the status page can say what is wrong.
void upstream_policy::end_health_check(std::string problem, instant now) {
  decisions_.transfers.cancels.push_back(std::exchange(health_check_, 0));
  if (entries_) { // An engine that withholds the details is sound, but its model is unknown.
    problem.clear();
    read_models(*entries_, engine_json::parsed(health_response_.body));
  }
  entries_.reset();
  health_response_ = {};
  health_due_ = now + health_period;
  report_stalls(!problem.empty());
  // libcurl's messages hold timings, so only a change of state is news.
  if (!problem_ || problem_->empty() != problem.empty()) {
    urgent_ = true;
    if (problem.empty())
      spdlog::info("upstream {} is online with {} model(s)", endpoint_.url.shown, models_.size());
    else
      spdlog::warn("upstream {} is failing: {}", endpoint_.url.shown, problem);
  }
  load_changed_ = load_changed_ || problem_ != problem;
  problem_ = std::move(problem);
}

void upstream_policy::read_models(const json::array& entries, const json::value& details) {
  std::map<std::string, model> listed;
  for (const json::value& entry : entries) {
    const std::string_view id = engine_json::text_of(entry, "id");
    if (id.empty())
      continue;
    const model found{std::string(id), context_of(entry.get_object()), identity_of(entry, details)};
    auto renamed = renames_.find(found.id);
    if (renamed == renames_.end())
      renamed = renames_.find(without_default_tag(found.id));
    if (renamed != renames_.end())
      listed[renamed->second] = found;
    else
      listed.try_emplace(found.id, found);
  }
  if (listed == models_ && problem_)
    return;
  for (const auto& [id, name] : renames_)
    if (const auto found = listed.find(name);
        found == listed.end() || without_default_tag(found->second.id) != without_default_tag(id))
      spdlog::warn("upstream {} does not list {}, which is renamed to {}", endpoint_.url.shown, id,
                   name);
  models_ = std::move(listed);
  std::erase_if(served_, [this](const auto& each) { return !models_.contains(each.first); });
  std::erase_if(recent_prefixes_,
                [this](const auto& each) { return !models_.contains(each.first); });
  urgent_ = true;
}

std::vector<instance_record> upstream_policy::records() const {
  const std::string problem = problem_.value_or("");
  std::vector<instance_record> made;
  for (const auto& [name, listed] : models_) {
    if (decisions_.is_partial && !in_use_.contains(name))
      continue;
    instance_load load{.served = served_.contains(name) ? served_.at(name) : 0};
    if (const auto recent = recent_prefixes_.find(name); recent != recent_prefixes_.end())
      load.recent_prefixes = recent->second;
    for (const auto& [owner, id] : transfers_) { // In order of node.
      const relay& each = relays_.at(id);
      if (each.service != name)
        continue;
      if (load.backlogs.empty() || load.backlogs.back().node != each.dispatcher.node)
        load.backlogs.push_back({each.dispatcher.node});
      ++load.running;
      ++load.backlogs.back().sequences;
      load.backlogs.back().prompt_tokens += each.size.prompt_tokens;
      load.backlogs.back().reply_tokens += each.size.reply_tokens;
    }
    made.push_back({.id = {name, {coordinate_}},
                    .instance = self_,
                    .node_name = node_name_,
                    .device = endpoint_.url.shown,
                    .fingerprint = fingerprint_of(service_kind::upstream),
                    .context = listed.context,
                    .state = phase_ != draining::no ? instance_state::draining
                             : problem.empty()      ? instance_state::online
                                                    : instance_state::failing,
                    .problem = problem,
                    .load = std::move(load),
                    .details = upstream_details{listed.identity}});
  }
  return made;
}

upstream_decisions upstream_policy::take_decisions(instant now) {
  if (health_due_ <= now)
    check_health(now);
  const bool is_load_due = load_changed_ && (load_due_ <= now || (idle() && !in_use_.empty()));
  if (urgent_ || (announced_idle_ && !idle()) || is_load_due) {
    for (const auto& [id, each] : relays_)
      in_use_.insert(each.service);
    decisions_.is_partial = !urgent_ && problem_ == announced_problem_;
    decisions_.has_listed = has_listed_ = has_listed_ || (problem_ && problem_->empty());
    decisions_.records = records();
    in_use_.clear();
    announced_problem_ = problem_;
    announced_idle_ = idle();
    urgent_ = load_changed_ = false;
    load_due_ = now + load_period;
  }
  return std::exchange(decisions_, {});
}

instant upstream_policy::next_deadline() const {
  return load_changed_ ? std::min(load_due_, health_due_) : health_due_;
}

} // namespace troupe
