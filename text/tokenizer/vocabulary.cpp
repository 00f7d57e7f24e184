#include "text/tokenizer/vocabulary.hpp"

#include <fmt/core.h>

#include <vector>

namespace troupe::tokenizing {
namespace {

/// Tables are indexed by id, so one absurd id must not size them. Real vocabularies stay below
/// 2^19.
constexpr std::int64_t id_limit = 1 << 22;

} // namespace

vocabulary::vocabulary(const json_fields& vocab) {
  const auto& entries = vocab.values();
  if (entries.empty())
    vocab.refuse_object("is empty");
  for (const auto& entry : entries)
    spellings_ += entry.key();
  ids_.reserve(entries.size());
  std::vector<bool> taken(id_limit);
  std::string_view rest = spellings_;
  for (const auto& [spelling, value] : entries) {
    const auto* id = value.if_int64();
    if (id == nullptr || *id < 0 || *id >= id_limit)
      vocab.refuse_object(fmt::format("gives {} the id {}; ids run from 0 to {}",
                                      json_excerpt(boost::json::value(spelling)),
                                      json_excerpt(value), id_limit - 1));
    if (taken[*id])
      vocab.refuse_object(fmt::format("uses the id {} twice", *id));
    taken[*id] = true;
    ids_.emplace(rest.substr(0, spelling.size()), static_cast<token_id>(*id));
    rest.remove_prefix(spelling.size());
  }
}

} // namespace troupe::tokenizing
