#include "base/files.hpp"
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

enum class level : bool { top, service };

void apply_object(const json::value& object, level where, const std::string& place,
                  node_settings& node, service_settings& service) {
  if (!object.is_object())
    throw std::runtime_error(place + ": expected an object, as in {\"key\": \"value\"}");
  const std::string own_key = where == level::top ? "services" : "source";
  for (const auto& entry : object.get_object()) {
    const std::string_view key = entry.key();
    if (key == own_key)
      continue;
    const std::string origin = fmt::format("{}: {}", place, key);
    const auto setting = std::ranges::find(all_options(), key, &option::key);
    if (setting == all_options().end()) {
      std::vector<std::string> keys{own_key};
      for (const option& known : all_options())
        keys.emplace_back(known.key);
      const bool names_model = key == "model" || key == "models" || key == "source";
      throw std::runtime_error(
          fmt::format("{}: unknown key {}.{}", place, serialize(json::string(key)),
                      names_model ? R"( Name a model as in "services": [{"source": "MODEL"}].)"
                                  : suggest(key, keys)));
    }
    if (where == level::service && setting->set_on_node != nullptr)
      throw std::runtime_error(origin + (key == "name"
                                             ? " is the node's name; a service's is its alias"
                                             : " is the whole node's; move it to the top level"));
    if (!entry.value().is_null())
      apply(*setting, as_text(entry.value(), origin), origin, node, service);
  }
}

service_settings read_service(const json::value& entry, const fs::path& file, std::size_t index,
                              node_settings& node, service_settings service) {
  const std::string place = fmt::format("{}: services[{}]", file.string(), index);
  apply_object(entry, level::service, place, node, service);
  const auto* source = entry.get_object().if_contains("source");
  if (source == nullptr || !source->is_string() || source->get_string().empty())
    throw std::runtime_error(place + ": source must name a model or a folder");
  service.source = source->get_string();
  // A folder is looked for beside the file first, so that the file works from anywhere.
  std::error_code absent;
  if (const fs::path beside = file.parent_path() / service.source; is_directory(beside, absent)) {
    service.alias = service.name();
    service.source = beside;
  }
  return service;
}

void check_services(const std::vector<service_settings>& services) {
  if (services.empty())
    throw std::runtime_error("there is no model to serve: name one, as in "
                             "`troupe serve HuggingFaceTB/SmolLM2-135M-Instruct`");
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
    apply_object(content, level::top, file, config.node, common);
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
  for (service_settings& service : config.services)
    for (const option& setting : all_options())
      if (const auto given = arguments.flags.find(setting.key); given != arguments.flags.end())
        apply(setting, given->second, setting.flag(), config.node, service);
  check_services(config.services);
  return config;
}

} // namespace troupe
