#include "actors/instance/arrival_log.hpp"

#include "base/log.hpp"

namespace troupe {
namespace {

spdlog::level::level_enum level_for(address dispatcher, address instance) {
  return dispatcher.node == instance.node ? spdlog::level::debug : spdlog::level::info;
}

void log_sequence(spdlog::level::level_enum level, std::string_view place, const sequence& work,
                  const route& stages, std::size_t number) {
  if (number < stages.size())
    log_request(level, work.label, "{}: {} at token {}, in layers {}:{}", place,
                work.tokens.size() > work.prompt_tokens ? "resumes" : "starts", work.tokens.size(),
                stages[number].layers.begin, stages[number].layers.end);
}

} // namespace

void log_arrivals(const orders& received, std::string_view place) {
  const auto level = level_for(received.from, received.to);
  for (const sequence_start& order : received.starts)
    log_sequence(level, place, order.work, order.stages, 0);
  for (const relay_start& order : received.relays)
    log_request(level, order.label, "{}: passed on to {}", order.service, place);
  for (const batch_start& order : received.batches)
    for (const std::string& label : order.labels)
      log_request(level, label, "{}: in a batch of {}", place, order.items.size());
}

void log_arrivals(const instance_traffic& received, std::string_view place) {
  for (const stage_start& order : received.starts)
    log_sequence(level_for(order.key.dispatcher, received.to), place, order.work, order.stages,
                 order.stage_index);
  for (const kv_offer& offer : received.offers)
    log_request(level_for(offer.key.dispatcher, received.to), offer.work.label,
                "{}: takes over at token {}", place, offer.work.tokens.size());
}

} // namespace troupe
