#include "actors/instance/arrival_log.hpp"

#include "base/log.hpp"

namespace troupe {
namespace {

spdlog::level::level_enum level_for(address dispatcher, address instance) {
  return dispatcher.node == instance.node ? spdlog::level::debug : spdlog::level::info;
}

void log_sequence(spdlog::level::level_enum level, std::string_view log_name, const sequence& work,
                  const route& stages, std::size_t number) {
  if (number < stages.size())
    log_request(level, work.label, "{}: {} at token {}, in layers {}:{}", log_name,
                work.tokens.size() > work.prompt_tokens ? "resumes" : "starts", work.tokens.size(),
                stages[number].layers.begin, stages[number].layers.end);
}

} // namespace

void log_arrivals(const orders& received, std::string_view log_name) {
  const auto level = level_for(received.from, received.to);
  for (const sequence_start& order : received.starts)
    log_sequence(level, log_name, order.work, order.stages, 0);
  for (const relay_start& order : received.relays)
    log_request(level, order.label, "{}: passed on to {}", order.service, log_name);
  for (const batch_start& order : received.batches)
    for (const std::string& label : order.labels)
      log_request(level, label, "{}: in a batch of {}", log_name, order.items.size());
}

void log_arrivals(const instance_traffic& received, std::string_view log_name) {
  for (const stage_start& order : received.starts)
    log_sequence(level_for(order.key.dispatcher, received.to), log_name, order.work, order.stages,
                 order.stage_index);
  for (const kv_offer& offer : received.offers)
    log_request(level_for(offer.key.dispatcher, received.to), offer.work.label,
                "{}: takes over at token {}", log_name, offer.work.tokens.size());
}

} // namespace troupe
