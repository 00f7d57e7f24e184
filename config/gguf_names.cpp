#include "config/gguf_names.hpp"

#include <boost/algorithm/string/case_conv.hpp>
#include <boost/algorithm/string/predicate.hpp>
#include <boost/algorithm/string/replace.hpp>
#include <fmt/core.h>
#include <fnmatch.h>

#include <algorithm>
#include <map>
#include <optional>
#include <set>
#include <stdexcept>

namespace troupe {
namespace {

constexpr std::string_view ending = ".gguf";
/// What divides a path into tokens. An underscore does not, so Q4_K is no token of Q4_K_M.
constexpr std::string_view separators = "-./";

/// The name of one part of a split model, as llama-gguf-split writes it.
struct part_name {
  std::string stem;
  int count = 0;
  std::string ending;

  static std::optional<part_name> parse(const std::string& name) {
    constexpr std::size_t tail = std::string_view("-00001-of-00002.gguf").size();
    if (name.size() <= tail || !is_gguf_name(name))
      return std::nullopt;
    const std::size_t at = name.size() - tail;
    if (fnmatch("-+([0-9])-of-[0-9][0-9][0-9][0-9][0-9].*", &name[at], FNM_EXTMATCH) != 0)
      return std::nullopt;
    const int number = std::stoi(name.substr(at + 1, 5));
    const int count = std::stoi(name.substr(at + 10, 5));
    if (number == 0 || number > count)
      return std::nullopt;
    return part_name{name.substr(0, at), count, name.substr(at + 15)};
  }

  [[nodiscard]] std::string numbered(int number) const {
    return fmt::format("{}-{:05}-of-{:05}{}", stem, number, count, ending);
  }
};

/// A whole file, all the parts of a split one, or both under one name.
struct gguf_model {
  /// The whole file if there is one, or else one of the parts.
  std::string file;
  /// Its path without a part's number or the ending, as it is spelt and in lower case.
  std::string stem;
  std::string folded;
};
using gguf_models = std::vector<gguf_model>;

std::string without_folder(const std::string& path) {
  return path.substr(path.rfind('/') + 1);
}

/// Whether the file goes with a model and is none: a projector, an importance matrix or a draft.
/// The capitals of a model's own name, as in Qwen-MTP-Q8_0.gguf, set it apart from its draft.
bool is_companion(const std::string& file) {
  const std::string name = without_folder(file);
  return boost::icontains(name, "mmproj") ||
         std::ranges::any_of(
             std::initializer_list<const char*>{"imatrix", "mtp-", "dflash-", "dspark-", "eagle3-"},
             [&](const char* mark) { return boost::contains(name, mark); });
}

/// The models among the files, in the order of their names; or else their companions.
gguf_models models_among(const std::vector<std::string>& files, bool companions = false) {
  const std::set<std::string> present(files.begin(), files.end());
  const auto is_complete = [&](const part_name& part) {
    for (int number = 1; number <= part.count; ++number)
      if (!present.contains(part.numbered(number)))
        return false;
    return true;
  };
  // By stem, each way that the model is stored: complete ones first, then those in fewer parts.
  std::map<std::string, std::map<std::pair<bool, int>, std::string>> forms;
  std::set<std::string> first_parts;
  for (const std::string& file : present) {
    const auto part = part_name::parse(file);
    if (!is_gguf_name(file) || is_companion(file) != companions)
      continue;
    if (!part)
      forms[file.substr(0, file.size() - ending.size())].emplace(std::pair{false, 0}, file);
    else if (first_parts.insert(part->numbered(1)).second)
      forms[part->stem].emplace(std::pair{!is_complete(*part), part->count}, file);
  }
  gguf_models models;
  for (const auto& [stem, stored] : forms)
    models.push_back({stored.begin()->second, stem, boost::to_lower_copy(stem)});
  return models;
}

bool is_separator(char c) {
  return separators.find(c) != std::string_view::npos;
}

bool has_token(std::string_view text, std::string_view token) {
  for (std::size_t at = text.find(token); at != text.npos; at = text.find(token, at + 1)) {
    const std::size_t end = at + token.size();
    if ((at == 0 || is_separator(text[at - 1])) && (end == text.size() || is_separator(text[end])))
      return true;
  }
  return false;
}

/// The models that have the tag. Of m-Q4_K_M and m-UD-Q4_K_M, only the first has Q4_K_M.
std::vector<const gguf_model*> matching(const gguf_models& models, const std::string& tag) {
  const std::string token = boost::to_lower_copy(tag);
  std::vector<const gguf_model*> found;
  for (const gguf_model& model : models)
    if (has_token(model.folded, token))
      found.push_back(&model);
  std::set<std::string> plain_names;
  for (const gguf_model* model : found)
    if (!is_ud_variant(model->file, tag))
      plain_names.insert(without_folder(model->folded));
  std::erase_if(found, [&](const gguf_model* model) {
    return is_ud_variant(model->file, tag) &&
           plain_names.contains(
               boost::replace_last_copy(without_folder(model->folded), "ud-" + token, token));
  });
  return found;
}

/// The ends of a model's stem that could be its tag, shortest first. All hold the name of its
/// quantisation, if it has one.
std::vector<std::string> possible_tags(const std::string& stem) {
  constexpr std::size_t tags_max = 6;
  std::vector<std::string> tags;
  for (std::size_t at = stem.size(); at-- > 0;)
    if (!is_separator(stem[at]) && (at == 0 || is_separator(stem[at - 1])) &&
        !boost::iends_with(stem.substr(0, at), "UD-"))
      tags.push_back(stem.substr(at));
  const auto quantisation = std::ranges::find_if(tags, [](const std::string& tag) {
    return fnmatch("?(UD-)@(?(I|T)Q[1-8]|?(B)F16|FP16|F32|MXFP4)*", tag.c_str(),
                   FNM_EXTMATCH | FNM_CASEFOLD) == 0;
  });
  if (quantisation != tags.end())
    tags.erase(tags.begin(), quantisation);
  tags.resize(std::min(tags.size(), tags_max));
  return tags;
}

std::string tag_of(const gguf_model& model, const gguf_models& models) {
  for (const std::string& tag : possible_tags(model.stem))
    // A revision follows an @, "latest" is Ollama's, and a tag with the ending is a path.
    if (tag.find('@') == tag.npos && tag != "latest" && !is_gguf_name(tag) &&
        matching(models, tag) == std::vector{&model})
      return tag;
  return model.file;
}

std::string list_choices(const std::vector<const gguf_model*>& shown, const gguf_models& models,
                         const std::string& source) {
  constexpr std::size_t choices_max = 64;
  std::string text;
  for (std::size_t i = 0; i < std::min(shown.size(), choices_max); ++i)
    text += (i == 0 ? " " : ", ") + shell_quoted(source + ":" + tag_of(*shown[i], models));
  if (shown.size() > choices_max)
    text += fmt::format(" and {} more", shown.size() - choices_max);
  return text;
}

std::string pick_file(const std::vector<std::string>& files, const std::string& tag,
                      const std::string& source) {
  if (std::ranges::none_of(files, is_gguf_name))
    throw std::runtime_error("it has no GGUF files, which are what a tag chooses among");
  if (is_gguf_name(tag) && std::ranges::find(files, tag) != files.end())
    return tag;
  const gguf_models models = models_among(files);
  if (models.empty())
    throw std::runtime_error("by their names, its GGUF files are projectors, importance matrices "
                             "or drafts. If one is a whole model, name it:" +
                             list_gguf_choices(files, source));
  if (tag.empty() && models.size() == 1)
    return models.front().file;

  using tags = std::vector<std::string>;
  for (const std::string& wanted : tag.empty() ? tags{"Q4_K_M", "Q8_0"} : tags{tag}) {
    const auto found = matching(models, wanted);
    if (found.size() == 1)
      return found.front()->file;
    if (!found.empty())
      throw std::runtime_error(fmt::format("several of its GGUF files match {}. Name one:{}",
                                           wanted, list_choices(found, models, source)));
  }
  throw std::runtime_error(fmt::format("none of its GGUF files matches {}. Name one:{}",
                                       tag.empty() ? "the defaults, Q4_K_M and Q8_0" : tag,
                                       list_gguf_choices(files, source)));
}

} // namespace

bool is_gguf_name(std::string_view name) {
  return boost::iends_with(name, ending);
}

bool is_ud_variant(const std::string& name, const std::string& tag) {
  return has_token(boost::to_lower_copy(name), "ud-" + boost::to_lower_copy(tag));
}

std::string unsplit_name(const std::string& name) {
  const auto part = part_name::parse(name);
  return part ? part->stem + part->ending : name;
}

std::vector<std::string> gguf_parts_of(const std::string& name,
                                       const std::function<bool(const std::string&)>& has) {
  const auto part = part_name::parse(name);
  if (!part)
    return {name};
  std::vector<std::string> parts;
  for (int number = 1; number <= part->count; ++number)
    if (!has(parts.emplace_back(part->numbered(number))))
      throw std::runtime_error(
          fmt::format("part {} of {} is missing: {}", number, part->count, parts.back()));
  return parts;
}

bool has_safetensors_model(const std::function<bool(const std::string&)>& has) {
  return has("config.json") && (has("model.safetensors") || has("model.safetensors.index.json"));
}

std::vector<std::string> choose_gguf(const std::vector<std::string>& files, const std::string& tag,
                                     const std::string& source) {
  const std::set<std::string_view> present(files.begin(), files.end());
  return gguf_parts_of(pick_file(files, tag, source),
                       [&](const std::string& part) { return present.contains(part); });
}

std::string list_gguf_choices(const std::vector<std::string>& files, const std::string& source) {
  const gguf_models models = models_among(files);
  const gguf_models companions = models_among(files, true);
  std::vector<const gguf_model*> shown;
  // No token picks a companion, so its tag comes out as its path.
  for (const gguf_model& model : models.empty() ? companions : models)
    shown.push_back(&model);
  return list_choices(shown, models, source);
}

std::string shell_quoted(const std::string& word) {
  const bool is_plain = std::ranges::all_of(word, [](unsigned char c) {
    return std::isalnum(c) != 0 ||
           std::string_view("-_./:@+,").find(static_cast<char>(c)) != std::string_view::npos;
  });
  return is_plain ? word : "'" + boost::replace_all_copy(word, "'", R"('\'')") + "'";
}

} // namespace troupe
