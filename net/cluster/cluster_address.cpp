#include "net/cluster/cluster_address.hpp"

#include "net/cluster/descriptor.hpp"

#include <boost/asio/ip/host_name.hpp>
#include <fmt/core.h>
#include <spdlog/spdlog.h>

#include <netdb.h>
#include <strings.h>
#include <sys/socket.h>

#include <algorithm>
#include <array>
#include <charconv>
#include <memory>

namespace troupe::net {
namespace {

using address_list = std::unique_ptr<addrinfo, decltype(&freeaddrinfo)>;

address_list look_up(const std::string& host) {
  const addrinfo hints{.ai_socktype = SOCK_DGRAM};
  addrinfo* found = nullptr;
  if (const int error = getaddrinfo(host.c_str(), "7470", &hints, &found))
    throw std::runtime_error(fmt::format("cannot look up {}: {}", host, gai_strerror(error)));
  return {found, freeaddrinfo};
}

std::string numeric(const sockaddr* address, socklen_t size) {
  std::array<char, NI_MAXHOST> text{};
  getnameinfo(address, size, text.data(), text.size(), nullptr, 0, NI_NUMERICHOST);
  return text.data();
}

bool is_wildcard(const std::string& ip_address) {
  return ip_address == "0.0.0.0" || ip_address == "::";
}

/// The address that packets to `ip_address` would come from; empty if there is no route.
std::string source_toward(const std::string& ip_address) {
  const address_list peer = look_up(ip_address);
  // Connecting a datagram socket asks the routing table and sends nothing.
  const descriptor probe(socket(peer->ai_family, SOCK_DGRAM | SOCK_CLOEXEC, 0));
  sockaddr_storage storage{};
  auto* source = reinterpret_cast<sockaddr*>(&storage);
  socklen_t size = sizeof storage;
  if (connect(probe.get(), peer->ai_addr, peer->ai_addrlen) != 0 ||
      getsockname(probe.get(), source, &size) != 0)
    return {};
  return numeric(source, size);
}

bool is_this_machines_name(const std::string& host) {
  const std::string own = boost::asio::ip::host_name();
  const auto first_label = [](const std::string& name) { return name.substr(0, name.find('.')); };
  return first_label(host) != "localhost" &&
         strcasecmp(first_label(host).c_str(), first_label(own).c_str()) == 0;
}

/// What this machine knows of a host that it was told of.
struct sighting {
  /// Whether all of its addresses are loopback; a name that does not resolve yet may be anywhere.
  bool loopback = false;
  bool this_machine = false;
  /// The local address that reaches it, beyond loopback if it has such an address; or empty.
  std::string source;
};

sighting locate(const std::string& host) {
  std::vector<std::string> addresses;
  try {
    addresses = resolve(host);
  } catch (const std::runtime_error&) {
    return {}; // Nodes start in any order, and dialling reports a name that stays unknown.
  }
  sighting seen{.loopback = std::ranges::all_of(addresses, is_loopback)};
  // Debian maps a machine's own name to 127.0.1.1, which is not what other machines see.
  seen.this_machine = seen.loopback && is_this_machines_name(host);
  for (const std::string& address : addresses) {
    if (is_loopback(address) != seen.loopback)
      continue;
    const std::string source = source_toward(address);
    seen.this_machine = seen.this_machine || (!seen.loopback && source == address);
    if (seen.source.empty())
      seen.source = source;
  }
  return seen;
}

host_and_port parse_flag(const char* flag, std::string_view text) {
  try {
    return parse_endpoint(text);
  } catch (const std::runtime_error& error) {
    throw std::runtime_error(fmt::format("{}: {}", flag, error.what()));
  }
}

host_and_port parse_peer(const char* flag, std::string_view text) {
  host_and_port peer = parse_flag(flag, text);
  if (peer.port == 0 || is_wildcard(peer.host))
    throw std::runtime_error(
        fmt::format("{}: {} is not an address that a node can connect to", flag, text));
  return peer;
}

std::string host_of_url(std::string_view url) {
  if (const std::size_t scheme = url.find("://"); scheme != std::string_view::npos)
    url.remove_prefix(scheme + 3);
  url = url.substr(0, url.find('/'));
  return parse_flag("--etcd", url.substr(url.rfind('@') + 1)).host;
}

bool may_leave_loopback(const cluster_settings& settings) {
  return settings.insecure || !settings.key_file.empty();
}

[[noreturn]] void refuse(const char* flag, const std::string& host) {
  throw std::runtime_error(fmt::format(
      "{} {} is beyond loopback, so the cluster needs a key: run `troupe keygen FILE` once, and "
      "give every node --cluster-key FILE. On a network that you trust, --insecure does without",
      flag, host));
}

/// Where to listen without --cluster. Corrects a seed that is this machine under a loopback name.
cluster_address facing_peers(const cluster_settings& settings, std::vector<host_and_port>& seeds) {
  std::vector<sighting> peers;
  peers.reserve(seeds.size() + settings.etcd.size());
  for (const host_and_port& seed : seeds)
    peers.push_back(locate(seed.host));
  for (const std::string& url : settings.etcd) {
    peers.push_back(locate(host_of_url(url)));
    peers.back().this_machine = false;
    if (!peers.back().loopback && !may_leave_loopback(settings))
      refuse("--etcd", host_of_url(url));
  }

  const auto own = std::ranges::find_if(peers, &sighting::this_machine);
  const bool others_look_for_us = own != peers.end() && may_leave_loopback(settings);
  if (std::ranges::all_of(peers, &sighting::loopback) && !others_look_for_us) {
    // A free port, because a node that starts first must not take that of its seed.
    const bool reached = !peers.empty() && !peers.front().source.empty();
    return {.host = reached ? peers.front().source : "127.0.0.1"};
  }

  const auto reached = std::ranges::find_if(
      peers, [](const sighting& peer) { return !peer.loopback && !peer.source.empty(); });
  cluster_address address{"0.0.0.0", default_cluster_port, true};
  if (reached != peers.end())
    address.host = reached->source;
  if (own != peers.end()) {
    host_and_port& seed = seeds[own - peers.begin()];
    address.port = seed.port;
    if (!own->loopback)
      address.host = own->source; // Of several addresses, the one that the others dial.
    else if (reached != peers.end())
      seed.host = address.host;
  }
  return address;
}

} // namespace

std::string host_and_port::text() const {
  return host.find(':') == std::string::npos ? fmt::format("{}:{}", host, port)
                                             : fmt::format("[{}]:{}", host, port);
}

host_and_port parse_endpoint(std::string_view text, std::uint16_t default_port) {
  const auto malformed = [text](const char* why) {
    return std::runtime_error(fmt::format("{:?} is not HOST[:PORT]: {}", text, why));
  };
  if (text.find('/') != std::string_view::npos)
    throw malformed("it takes no scheme or path");
  const bool bracketed = text.starts_with('[') && text.find(']') != std::string_view::npos;
  if (!bracketed && std::ranges::count(text, ':') > 1)
    throw malformed("an IPv6 address goes in brackets");
  const std::size_t host_end =
      bracketed ? text.find(']') + 1 : std::min(text.find(':'), text.size());
  host_and_port parsed{
      std::string(bracketed ? text.substr(1, host_end - 2) : text.substr(0, host_end)),
      default_port};
  if (parsed.host.find_first_not_of("0123456789") == std::string::npos)
    throw malformed("the host is missing");
  if (!std::ranges::all_of(parsed.host, [](unsigned char letter) {
        return std::isalnum(letter) != 0 ||
               std::string_view(".-_:%").find(static_cast<char>(letter)) != std::string_view::npos;
      }))
    throw malformed("the host is not one name or IP address");
  if (const std::string_view port = text.substr(host_end); !port.empty()) {
    const auto [end, error] = std::from_chars(port.begin() + 1, port.end(), parsed.port);
    if (port.front() != ':' || error != std::errc() || end != port.end())
      throw malformed("a port is a number up to 65535");
  }
  return parsed;
}

std::vector<std::string> resolve(const std::string& host) {
  const address_list found = look_up(host);
  std::vector<std::string> addresses;
  for (const addrinfo* entry = found.get(); entry != nullptr; entry = entry->ai_next)
    addresses.push_back(numeric(entry->ai_addr, entry->ai_addrlen));
  return addresses;
}

bool is_loopback(const std::string& ip_address) {
  return ip_address.starts_with("127.") || ip_address.starts_with("::ffff:127.") ||
         ip_address == "::1";
}

cluster_address choose_cluster_address(const cluster_settings& settings) {
  const auto checked_peer = [&settings](const char* flag, const std::string& text) {
    host_and_port peer = parse_peer(flag, text);
    if (!may_leave_loopback(settings) && !locate(peer.host).loopback)
      refuse(flag, text);
    return peer;
  };
  std::vector<host_and_port> seeds;
  seeds.reserve(settings.join.size());
  for (const std::string& text : settings.join)
    seeds.push_back(checked_peer("--join", text));
  if (!settings.advertise.empty())
    checked_peer("--advertise", settings.advertise);

  cluster_address address;
  if (settings.listen.empty()) {
    address = facing_peers(settings, seeds);
  } else {
    const host_and_port given = parse_flag("--cluster", settings.listen);
    const std::vector<std::string> addresses = resolve(given.host);
    const auto outer = std::ranges::find_if_not(addresses, is_loopback);
    if (outer != addresses.end() && !may_leave_loopback(settings))
      refuse("--cluster", settings.listen);
    address = {.host = outer != addresses.end() ? *outer : addresses.front(), .port = given.port};
    if (outer == addresses.end() && is_this_machines_name(given.host))
      spdlog::warn("--cluster {} is {} here, which no other machine can join; give 0.0.0.0, or "
                   "this machine's address",
                   given.host, address.host);
  }
  for (const host_and_port& seed : seeds)
    address.seeds.push_back(seed.text());
  return address;
}

std::string advertised_endpoint(const cluster_settings& settings, const host_and_port& bound) {
  if (!settings.advertise.empty())
    return parse_endpoint(settings.advertise, bound.port).text();
  if (!is_wildcard(bound.host))
    return bound.text();
  if (settings.etcd.empty())
    return fmt::format(":{}", bound.port);
  // What is written to etcd is read by nodes that have no connection to take the address from.
  std::string source;
  for (const std::string& url : settings.etcd)
    if (const sighting etcd = locate(host_of_url(url));
        !etcd.source.empty() && (source.empty() || (is_loopback(source) && !etcd.loopback)))
      source = etcd.source;
  if (source.empty())
    throw std::runtime_error("no local address reaches etcd, so this node cannot tell others where "
                             "it is: give its address with --cluster or --advertise");
  return host_and_port{source, bound.port}.text();
}

} // namespace troupe::net
