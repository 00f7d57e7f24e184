#include "net/http_client.hpp"

#include <curl/curl.h>
#include <fmt/core.h>
#include <sys/epoll.h>
#include <sys/eventfd.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <span>
#include <system_error>
#include <utility>
#include <vector>

namespace troupe::net {
namespace {

using std::chrono::milliseconds;
using std::chrono::steady_clock;

/// How often transfers are checked for stalls and stop requests.
constexpr milliseconds sweep_period{50};
constexpr std::size_t whole_body_bytes_max = std::size_t{64} << 20;

bool is_transient(CURLcode code) {
  switch (code) {
  case CURLE_UNSUPPORTED_PROTOCOL:
  case CURLE_URL_MALFORMAT:
  case CURLE_TOO_MANY_REDIRECTS:
  case CURLE_PEER_FAILED_VERIFICATION:
  case CURLE_SSL_CACERT_BADFILE:
    return false;
  default:
    return true;
  }
}

std::exception_ptr failure(const std::string& message, bool transient) {
  return std::make_exception_ptr(http_error(message, transient));
}

/// One request, from its start to the end of its reply.
class transfer {
public:
  transfer(http_request request, http_reader reader, http_client::end_handler on_end,
           std::stop_token stop)
      : request_(std::move(request)), reader_(std::move(reader)), on_end_(std::move(on_end)),
        stop_(std::move(stop)) {
    set(CURLOPT_URL, request_.url.c_str());
    set(CURLOPT_PROTOCOLS_STR, "http,https");
    set(CURLOPT_USERAGENT, "troupe/" TROUPE_VERSION);
    set(CURLOPT_FOLLOWLOCATION, request_.follow_redirects ? 1L : 0L);
    set(CURLOPT_MAXREDIRS, 10L);
    set(CURLOPT_CONNECTTIMEOUT_MS,
        static_cast<long>(std::chrono::ceil<milliseconds>(request_.connect_timeout).count()));
    // A server that is silent for long may be at work, or its machine may be gone.
    set(CURLOPT_TCP_KEEPALIVE, 1L);
    set(CURLOPT_TCP_KEEPIDLE, 10L);
    set(CURLOPT_TCP_KEEPINTVL, 5L);
    set(CURLOPT_NOSIGNAL, 1L);
    set(CURLOPT_QUICK_EXIT, 1L); // Else ending a transfer waits for a name lookup that hangs.
    set(CURLOPT_ERRORBUFFER, error_text_.data());
    set(CURLOPT_WRITEFUNCTION, &transfer::on_bytes);
    set(CURLOPT_WRITEDATA, this);
    set_proxy_exceptions();
    set_tls();
    set_method();
    set_headers();
  }

  transfer(const transfer&) = delete;
  transfer& operator=(const transfer&) = delete;

  [[nodiscard]] CURL* handle() const { return easy_.get(); }

  /// Why the transfer should be given up, or null.
  [[nodiscard]] std::exception_ptr reason_to_give_up(instant now) const {
    if (stop_.stop_requested())
      return failure("stopped on request", false);
    if (now - last_heard_ > request_.stall_timeout)
      return failure("the server sent nothing for " + format_duration(request_.stall_timeout),
                     true);
    return nullptr;
  }

  void resume_if_wanted() {
    if (paused_ && !reader_.is_full()) {
      paused_ = false;
      curl_easy_pause(handle(), CURLPAUSE_CONT);
    }
  }

  /// What the end handler is to be given, once libcurl is done.
  std::exception_ptr outcome(CURLcode code) {
    if (code == CURLE_OK)
      deliver({});
    if (code == CURLE_OK || thrown_)
      return thrown_;
    return failure(error_text_[0] != '\0' ? error_text_.data() : curl_easy_strerror(code),
                   is_transient(code));
  }

  void end(std::exception_ptr error) const { on_end_(std::move(error)); }

private:
  template <class Value>
  void set(CURLoption option, Value value) {
    if (const CURLcode code = curl_easy_setopt(handle(), option, value); code != CURLE_OK)
      throw http_error(curl_easy_strerror(code), false);
  }

  /// Keeps loopback from any proxy, whose own loopback is not ours, and which would see the key.
  void set_proxy_exceptions() {
    std::string given;
    for (const char* variable : {"NO_PROXY", "no_proxy"})
      if (const char* hosts = std::getenv(variable); hosts != nullptr && *hosts != '\0')
        given = hosts;
    if (given != "*")
      set(CURLOPT_NOPROXY, ("localhost,127.0.0.1,127.0.0.0/8,::1," + given).c_str());
  }

  void set_tls() {
    // The curl program reads these variables, but its library does not.
    for (const char* variable : {"SSL_CERT_FILE", "CURL_CA_BUNDLE"})
      if (const char* bundle = std::getenv(variable); bundle != nullptr && *bundle != '\0')
        set(CURLOPT_CAINFO, bundle);
    if (!request_.tls.authority.empty()) {
      set(CURLOPT_CAINFO, request_.tls.authority.c_str());
      set(CURLOPT_CAPATH, static_cast<const char*>(nullptr));
    }
    if (!request_.tls.certificate.empty())
      set(CURLOPT_SSLCERT, request_.tls.certificate.c_str());
    if (!request_.tls.key.empty())
      set(CURLOPT_SSLKEY, request_.tls.key.c_str());
  }

  void set_method() {
    if (request_.method == "HEAD") {
      set(CURLOPT_NOBODY, 1L);
    } else if (request_.method != "GET") {
      set(CURLOPT_POSTFIELDSIZE_LARGE, static_cast<curl_off_t>(request_.body.size()));
      set(CURLOPT_POSTFIELDS, request_.body.data());
      set(CURLOPT_POSTREDIR, static_cast<long>(CURL_REDIR_POST_301 | CURL_REDIR_POST_302));
      if (request_.method != "POST")
        set(CURLOPT_CUSTOMREQUEST, request_.method.c_str());
    }
  }

  void set_headers() {
    // libcurl keeps this header from any other origin.
    if (!request_.bearer_token.empty())
      request_.headers["Authorization"] = "Bearer " + request_.bearer_token;
    request_.headers["Expect"] = ""; // Else a large body waits a round trip for permission.
    for (const auto& [name, value] : request_.headers) {
      const std::string line = fmt::format("{}: {}", name, value);
      if (std::ranges::any_of(line, [](unsigned char c) { return c < ' ' && c != '\t'; }))
        throw http_error(fmt::format("the {} header holds a control character", name), false);
      headers_.reset(curl_slist_append(headers_.release(), line.c_str()));
    }
    set(CURLOPT_HTTPHEADER, headers_.get());
  }

  [[nodiscard]] http_head read_head() const {
    http_head head;
    long status = 0;
    curl_easy_getinfo(handle(), CURLINFO_RESPONSE_CODE, &status);
    head.status = static_cast<int>(status);
    constexpr int last_request = -1;
    curl_header* header = nullptr;
    while ((header = curl_easy_nextheader(handle(), CURLH_HEADER, last_request, header))) {
      std::string name = header->name;
      std::ranges::transform(name, name.begin(), [](unsigned char c) { return std::tolower(c); });
      head.headers[name] = header->value;
    }
    if (const std::string location = head.header("location"); !location.empty())
      head.redirect_url = resolve(location);
    return head;
  }

  /// Resolves `location` relative to the URL that gave it.
  [[nodiscard]] std::string resolve(const std::string& location) const {
    const char* base = nullptr;
    curl_easy_getinfo(handle(), CURLINFO_EFFECTIVE_URL, &base);
    const std::unique_ptr<CURLU, decltype(&curl_url_cleanup)> url(curl_url(), curl_url_cleanup);
    char* text = nullptr;
    if (curl_url_set(url.get(), CURLUPART_URL, base, 0) != CURLUE_OK ||
        curl_url_set(url.get(), CURLUPART_URL, location.c_str(), 0) != CURLUE_OK ||
        curl_url_get(url.get(), CURLUPART_URL, &text, 0) != CURLUE_OK)
      return {};
    return std::unique_ptr<char, decltype(&curl_free)>(text, curl_free).get();
  }

  /// Exceptions must not cross libcurl, so they wait in `thrown_`.
  void deliver(std::string_view bytes) {
    try {
      if (!std::exchange(head_delivered_, true))
        reader_.on_head(read_head());
      if (!bytes.empty())
        reader_.on_body(bytes);
    } catch (...) {
      thrown_ = std::current_exception();
    }
    last_heard_ = steady_clock::now();
  }

  static std::size_t on_bytes(char* bytes, std::size_t /*one*/, std::size_t count, void* context) {
    auto& self = *static_cast<transfer*>(context);
    self.paused_ = self.reader_.is_full && self.reader_.is_full();
    if (self.paused_)
      return CURL_WRITEFUNC_PAUSE;
    self.deliver({bytes, count});
    return self.thrown_ ? CURL_WRITEFUNC_ERROR : count;
  }

  http_request request_;
  http_reader reader_;
  http_client::end_handler on_end_;
  std::stop_token stop_;
  instant last_heard_ = steady_clock::now();
  bool head_delivered_ = false;
  bool paused_ = false;
  std::exception_ptr thrown_;
  std::array<char, CURL_ERROR_SIZE> error_text_{};
  std::unique_ptr<curl_slist, decltype(&curl_slist_free_all)> headers_{nullptr,
                                                                       curl_slist_free_all};
  std::unique_ptr<CURL, decltype(&curl_easy_cleanup)> easy_{curl_easy_init(), curl_easy_cleanup};
};

} // namespace

/// Sockets are watched with epoll, so that a chunk costs the same however many streams are open.
struct http_client::state {
  int epoll = epoll_create1(EPOLL_CLOEXEC);
  int bell = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
  CURLM* multi = nullptr;
  std::map<CURL*, std::unique_ptr<transfer>> transfers;
  std::size_t most_transfers = 0;
  instant next_sweep;

  state() {
    epoll_event rung{.events = EPOLLIN | EPOLLET, .data = {.fd = bell}};
    if (epoll < 0 || bell < 0 || epoll_ctl(epoll, EPOLL_CTL_ADD, bell, &rung) != 0)
      throw std::system_error(errno, std::generic_category(), "cannot start an HTTP client");
    static const CURLcode initialised = curl_global_init(CURL_GLOBAL_DEFAULT);
    if (initialised != CURLE_OK)
      throw http_error(curl_easy_strerror(initialised), false);
    multi = curl_multi_init();
    curl_multi_setopt(multi, CURLMOPT_SOCKETFUNCTION, &state::watch);
    curl_multi_setopt(multi, CURLMOPT_SOCKETDATA, this);
  }

  state(const state&) = delete;
  state& operator=(const state&) = delete;

  ~state() {
    for (const auto& [handle, abandoned] : transfers)
      curl_multi_remove_handle(multi, handle);
    transfers.clear();
    curl_multi_cleanup(multi);
    close(bell);
    close(epoll);
  }

  static int watch(CURL* /*handle*/, curl_socket_t socket, int what, void* context,
                   void* /*socket_context*/) {
    const int epoll = static_cast<state*>(context)->epoll;
    epoll_event event{.events = ((what & CURL_POLL_IN) != 0 ? EPOLLIN : 0U) |
                                ((what & CURL_POLL_OUT) != 0 ? EPOLLOUT : 0U),
                      .data = {.fd = socket}};
    if (what == CURL_POLL_REMOVE)
      epoll_ctl(epoll, EPOLL_CTL_DEL, socket, nullptr);
    else if (epoll_ctl(epoll, EPOLL_CTL_MOD, socket, &event) != 0)
      epoll_ctl(epoll, EPOLL_CTL_ADD, socket, &event);
    return 0;
  }

  /// libcurl's own limit follows the transfers of the moment, so each lull would close
  /// connections that the next burst must open again.
  void keep_connections_for_peak() {
    constexpr std::size_t spare = 32;
    if (transfers.size() <= most_transfers)
      return;
    most_transfers = transfers.size();
    curl_multi_setopt(multi, CURLMOPT_MAXCONNECTS, static_cast<long>(most_transfers + spare));
  }

  void exchange_bytes(duration longest_wait) const {
    duration wait = std::clamp<duration>(longest_wait, {}, sweep_period);
    long timer_ms = -1;
    curl_multi_timeout(multi, &timer_ms);
    if (timer_ms >= 0)
      wait = std::min<duration>(wait, milliseconds(timer_ms));

    std::array<epoll_event, 256> events;
    const int count = epoll_wait(epoll, events.data(), events.size(),
                                 static_cast<int>(std::chrono::ceil<milliseconds>(wait).count()));
    int running = 0;
    for (const epoll_event& event : std::span(events).first(std::max(count, 0)))
      if (event.data.fd != bell)
        curl_multi_socket_action(multi, event.data.fd, 0, &running);
    curl_multi_socket_action(multi, CURL_SOCKET_TIMEOUT, 0, &running);
  }

  void end(CURL* handle, std::exception_ptr error) {
    const auto ended = transfers.extract(handle);
    curl_multi_remove_handle(multi, handle);
    ended.mapped()->end(std::move(error));
  }

  void end_finished() {
    int queued = 0;
    while (const CURLMsg* done = curl_multi_info_read(multi, &queued))
      end(done->easy_handle, transfers.at(done->easy_handle)->outcome(done->data.result));
  }

  void end_stalled_and_stopped() {
    const instant now = steady_clock::now();
    if (now < next_sweep)
      return;
    next_sweep = now + sweep_period;
    std::vector<std::pair<CURL*, std::exception_ptr>> given_up;
    for (const auto& [handle, running] : transfers)
      if (auto reason = running->reason_to_give_up(now))
        given_up.emplace_back(handle, std::move(reason));
    for (auto& [handle, reason] : given_up)
      end(handle, std::move(reason));
  }
};

std::string http_head::header(const std::string& lower_case_name) const {
  const auto found = headers.find(lower_case_name);
  return found != headers.end() ? found->second : std::string();
}

http_client::http_client() : state_(std::make_unique<state>()) {}

http_client::~http_client() = default;

void http_client::start(http_request request, http_reader reader, end_handler on_end,
                        std::stop_token stop) {
  auto started = std::make_unique<transfer>(std::move(request), std::move(reader),
                                            std::move(on_end), std::move(stop));
  CURL* handle = started->handle();
  if (const CURLMcode code = curl_multi_add_handle(state_->multi, handle); code != CURLM_OK)
    throw http_error(curl_multi_strerror(code), false);
  state_->transfers.emplace(handle, std::move(started));
  state_->keep_connections_for_peak();
}

void http_client::poll(duration longest_wait) {
  for (const auto& [handle, running] : state_->transfers)
    running->resume_if_wanted();
  state_->exchange_bytes(longest_wait);
  state_->end_finished();
  state_->end_stalled_and_stopped();
}

void http_client::wake() {
  eventfd_write(state_->bell, 1);
}

void http_client::stream(http_request request, http_reader reader, std::stop_token stop) {
  bool ended = false;
  std::exception_ptr error;
  const auto on_end = [&](std::exception_ptr outcome) {
    ended = true;
    error = std::move(outcome);
  };
  start(std::move(request), std::move(reader), on_end, std::move(stop));
  while (!ended)
    poll(sweep_period);
  if (error)
    std::rethrow_exception(error);
}

http_response http_client::send(http_request request, std::stop_token stop) {
  http_response response;
  const auto on_head = [&](const http_head& head) { static_cast<http_head&>(response) = head; };
  const auto on_body = [&](std::string_view bytes) {
    if (response.body.size() + bytes.size() > whole_body_bytes_max)
      throw http_error("the reply is longer than " + format_size(whole_body_bytes_max), false);
    response.body += bytes;
  };
  stream(std::move(request), {on_head, on_body}, std::move(stop));
  return response;
}

base_url parse_base_url(const std::string& text) {
  if (!text.starts_with("http://") && !text.starts_with("https://"))
    throw std::runtime_error("it must begin with http:// or https://");
  if (text.find_first_of("?#") != std::string::npos)
    throw std::runtime_error("it cannot have a query or a fragment");
  const std::unique_ptr<CURLU, decltype(&curl_url_cleanup)> url(curl_url(), curl_url_cleanup);
  const auto check = [](CURLUcode code) {
    if (code != CURLUE_OK)
      throw std::runtime_error(curl_url_strerror(code));
  };
  const auto print = [&] {
    char* printed = nullptr;
    check(curl_url_get(url.get(), CURLUPART_URL, &printed, 0));
    const std::string made = std::unique_ptr<char, decltype(&curl_free)>(printed, curl_free).get();
    return made.substr(0, made.find_last_not_of('/') + 1);
  };
  check(curl_url_set(url.get(), CURLUPART_URL, text.c_str(), 0));
  std::string whole = print();
  check(curl_url_set(url.get(), CURLUPART_USER, nullptr, 0));
  check(curl_url_set(url.get(), CURLUPART_PASSWORD, nullptr, 0));
  return {std::move(whole), print()};
}

std::string escape_url_segment(std::string_view text) {
  if (text.empty()) // libcurl would take the length to mean a C string.
    return {};
  return std::unique_ptr<char, decltype(&curl_free)>(
             curl_easy_escape(nullptr, text.data(), static_cast<int>(text.size())), curl_free)
      .get();
}

} // namespace troupe::net
