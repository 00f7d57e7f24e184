#include "base/files.hpp"
#include "config/local_model.hpp"
#include "config/options.hpp"
#include "config/repeated_key.hpp"

#include <boost/json/serialize.hpp>
#include <fmt/core.h>

#include <algorithm>
#include <set>

namespace troupe {
namespace {

namespace json = boost::json;
namespace fs = std::filesystem;

/// Sets the option on whichever of the two it belongs to. `origin` names it in an error.
void apply(const option& setting, std::string_view value, const std::string& origin,
           node_settings& node, service_settings& service) {
  try {
    if (setting.set_on_node != nullptr)
      setting.set_on_node(node, value);
    else
      setting.set_on_service(service, value);
  } catch (const std::invalid_argument& error) {
    throw std::runtime_error(fmt::format("{}: {}", origin, error.what()));
  }
}

std::string as_text(const json::value& value, const std::string& origin) {
  if (value.is_structured())
    throw std::runtime_error(origin + ": expected one value, not a list or an object");
  if (value.is_double())
    return fmt::format("{}", value.get_double());
  return value.is_string() ? std::string(value.get_string()) : serialize(value);
}

upstream_settings read_upstream(const json::object& entry, const std::string& origin) {
  upstream_settings upstream;
  for (const auto& field : entry) {
    const std::string location =
        fmt::format("{}: {}", origin, serialize(json::string(field.key())));
    if (field.value().is_null())
      continue;
    if (field.key() == "url")
      upstream.url = as_text(field.value(), location);
    else if (field.key() == "api_key_env")
      upstream.api_key_env = as_text(field.value(), location);
    else if (field.key() == "routes")
      for (const json::value& route :
           field.value().is_array() ? field.value().get_array() : json::array(1, field.value()))
        upstream.routes.push_back(as_text(route, location));
    else if (field.key() != "models")
      throw std::runtime_error(location + " is not one of url, api_key_env, models and routes");
    else if (!field.value().is_object())
      throw std::runtime_error(location + R"( must be an object, as in {"its name": "our name"})");
    else
      for (const auto& rename : field.value().get_object())
        upstream.models[rename.key()] = as_text(rename.value(), location);
  }
  if (upstream.url.empty())
    throw std::runtime_error(origin + ": an entry has no url");
  return upstream;
}

/// Files are named from the configuration file's folder, so that it works from anywhere.
void apply_value(const option& setting, const json::value& value, const fs::path& file,
                 const std::string& origin, node_settings& node, service_settings& service) {
  if (setting.key == "upstream" && value.is_object()) {
    node.upstreams.push_back(read_upstream(value.get_object(), origin));
    return;
  }
  std::string text = as_text(value, origin);
  if (setting.value_name == "FILE" && !text.empty())
    text = file.parent_path() / text;
  apply(setting, text, origin, node, service);
  if (setting.key == "device" && !service.device.file.empty())
    service.device.file = file.parent_path() / service.device.file;
}

enum class level : bool { top, service };

const option& find_option(std::string_view key, const std::string& own_key,
                          const std::string& location) {
  const auto setting = std::ranges::find(all_options(), key, &option::key);
  if (setting != all_options().end())
    return *setting;
  std::vector<std::string> keys{own_key};
  for (const option& known : all_options())
    keys.emplace_back(known.key);
  const bool names_model = key == "model" || key == "models" || key == "source";
  throw std::runtime_error(
      fmt::format("{}: unknown key {}.{}", location, serialize(json::string(key)),
                  names_model ? R"( Name a model as in "services": [{"source": "MODEL"}].)"
                              : suggest(key, keys)));
}

void apply_object(const json::value& object, level where, const fs::path& file,
                  const std::string& location, node_settings& node, service_settings& service) {
  if (!object.is_object())
    throw std::runtime_error(location + ": expected an object, as in {\"key\": \"value\"}");
  const std::string own_key = where == level::top ? "services" : "source";
  for (const auto& entry : object.get_object()) {
    const std::string_view key = entry.key();
    if (key == own_key)
      continue;
    const std::string origin = fmt::format("{}: {}", location, key);
    const option& setting = find_option(key, own_key, location);
    if (where == level::service && setting.set_on_node != nullptr)
      throw std::runtime_error(origin + (key == "name"
                                             ? " is the node's name; a service's is its alias"
                                             : " is the whole node's; move it to the top level"));
    if (setting.clear_list != nullptr && entry.value().is_array())
      for (const json::value& each : entry.value().get_array())
        apply_value(setting, each, file, origin, node, service);
    else if (!entry.value().is_null())
      apply_value(setting, entry.value(), file, origin, node, service);
  }
}

service_settings read_service(const json::value& entry, const fs::path& file, std::size_t index,
                              node_settings& node, service_settings service) {
  const std::string location = fmt::format("{}: services[{}]", file.string(), index);
  apply_object(entry, level::service, file, location, node, service);
  const auto* source = entry.get_object().if_contains("source");
  if (source == nullptr || !source->is_string() || source->get_string().empty())
    throw std::runtime_error(location + ": source must name a model or a folder");
  service.source = source->get_string();
  // A model is looked for beside the file first, so that the file works from anywhere.
  if (const fs::path beside = file.parent_path() / service.source; is_local_model(beside)) {
    if (service.alias.empty())
      service.alias = local_gguf_name(beside).value_or(service.source);
    service.source = beside;
  }
  return service;
}

void check_cluster(const cluster_settings& cluster) {
  if (!cluster.join.empty() && !cluster.etcd.empty())
    throw std::runtime_error("--join and --etcd are two ways to find the other nodes; give one");
  if (!cluster.enabled() && !(cluster.key_file + cluster.advertise).empty())
    throw std::runtime_error("--cluster-key and --advertise need --cluster HOST, the address at "
                             "which to listen for other nodes, or else --join or --etcd");
}

void check_layers(const service_settings& service) {
  if (!service.engine.layers && !service.engine.automatic_layers)
    return;
  if (service.scheduling.role != instance_role::mixed)
    throw std::runtime_error("--role and --layers cannot be combined: a node that holds part of a "
                             "model does both phases");
  if (service.scheduling.scheduler != scheduler_kind::chunked)
    throw std::runtime_error("--layers works only with the default scheduler, chunked");
}

void check_services(const std::vector<service_settings>& services) {
  std::ranges::for_each(services, check_layers);
  std::set<std::string> names;
  for (const service_settings& service : services)
    if (!names.insert(service.name()).second)
      throw std::runtime_error(fmt::format(
          "two models would be served as '{}'; give each its own alias in a --config file",
          service.name()));
}

} // namespace

configuration read_configuration(const serve_arguments& arguments) {
  configuration config;
  service_settings common;
  if (const std::string& file = arguments.config_file; !file.empty()) {
    const json::value content = read_json_file(file);
    if (const auto key = find_repeated_key(read_file(file)))
      throw std::runtime_error(fmt::format("{}: the key {} is given twice in one object; keep one",
                                           file, serialize(json::string(*key))));
    apply_object(content, level::top, file, file, config.node, common);
    const auto* services = content.get_object().if_contains("services");
    if (services != nullptr && !services->is_null()) {
      if (!services->is_array())
        throw std::runtime_error(file + ": services must be a list");
      for (const json::value& entry : services->get_array())
        config.services.push_back(
            read_service(entry, file, config.services.size(), config.node, common));
    }
  }
  if (!arguments.models.empty())
    config.services.clear();
  for (const std::string& model : arguments.models) {
    common.source = model;
    config.services.push_back(common);
  }
  if (const char* key = std::getenv("TROUPE_API_KEY"); key != nullptr && *key != '\0')
    config.node.api_key = key;
  for (const option& setting : all_options()) {
    const auto given = arguments.flags.find(setting.key);
    if (given == arguments.flags.end())
      continue;
    if (setting.clear_list != nullptr)
      setting.clear_list(config.node);
    else if (given->second.size() > 1)
      throw std::runtime_error(setting.flag() + " is given more than once; keep one");
    for (const std::string& value : given->second) {
      apply(setting, value, setting.flag(), config.node, common);
      if (setting.set_on_service != nullptr)
        for (service_settings& service : config.services)
          setting.set_on_service(service, value);
    }
  }
  for (service_settings& service : config.services)
    if (service.alias.empty())
      service.alias = local_gguf_name(service.source).value_or("");
  config.admission = common.admission;
  check_cluster(config.node.cluster);
  check_services(config.services);
  return config;
}

} // namespace troupe
