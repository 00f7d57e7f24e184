#include "api/relay/continuation/native_splice.hpp"

#include "api/relay/continuation/stream_events.hpp"
#include "api/relay/engine_json.hpp"
#include "api/relay/relayed_json.hpp"

#include <boost/algorithm/string/replace.hpp>
#include <boost/json/serialize.hpp>

namespace troupe {
namespace {

namespace json = boost::json;

std::string as_chunk(const sent_reply& sent) {
  json::object choice;
  choice["delta"] = json::object{{"reasoning_content", sent.thought}, {"content", sent.text}};
  json::object chunk;
  chunk["choices"].emplace_array().emplace_back(std::move(choice));
  return data_event(serialize(chunk));
}

} // namespace

native_splice::native_splice(const sent_reply& sent, chat_bridge& bridge)
    : next_number_(sent.typed_events) {
  const std::string unseen = bridge.events(as_chunk(sent));
  sent_reply written;
  for (const stream_event& event : split_events(unseen)) {
    const json::value data = engine_json::parsed(event.data);
    written.note(data);
    if (closes_part(data) && !sent.parts.empty() && !sent.parts.front().is_closed)
      owed_ = event.text;
  }
  const auto pair_ids = [this](json::string_view own, json::string_view engines) {
    if (!own.empty())
      ids_.emplace_back(json::serialize(own), json::serialize(engines));
  };
  pair_ids(written.id, sent.id);
  fits_ = !sent.parts.empty() && written.parts.size() == sent.parts.size() &&
          written.parts.back().delta_type == sent.parts.back().delta_type &&
          !sent.parts.back().is_closing;
  if (!fits_) {
    owed_.clear();
    return;
  }
  for (std::size_t part = 0; part < sent.parts.size(); ++part)
    pair_ids(written.parts[part].id, sent.parts[part].id);
}

std::string native_splice::translate(std::string_view events) {
  const std::string due = std::exchange(owed_, {}).append(events);
  std::string translated;
  for (stream_event& event : split_events(due)) {
    for (const auto& [own, engines] : ids_)
      boost::replace_all(event.data, own, engines);
    translated += event.text.substr(0, event.text.find("data: "));
    translated +=
        data_event(with_member(event.data, "sequence_number", std::to_string(next_number_++)));
  }
  return translated;
}

} // namespace troupe
