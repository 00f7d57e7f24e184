#include "actors/catalog/catalog.hpp"

#include "actors/catalog/catalog_policy.hpp"
#include "actors/hosting.hpp"
#include "actors/link/frames.hpp"
#include "messages/deployment.hpp"
#include "messages/model_conflicts.hpp"
#include "text/model_card.hpp"

namespace troupe {
namespace {

using namespace std::chrono_literals;

/// Small enough not to hold up tokens and heartbeats on the same connection.
constexpr std::size_t chunk_bytes = 256 << 10;
constexpr std::size_t max_card_bytes = 256 << 20;
constexpr auto chunk_timeout = 2s;

class catalog {
public:
  using handle = catalog_actor;
  static constexpr const char* name = "catalog";

  catalog(handle::pointer self, const admission_settings& settings)
      : self_(self), settings_(settings) {}

  handle::behavior_type make_behavior() {
    return {[this](wiring& current) { wiring_ = std::move(current); },
            [this](cluster_view& view) {
              records_ = std::move(view.records);
              if (wiring_.node)
                review();
            },
            [this](const card_request& request) { answer(request); },
            [this](const card_chunk& chunk) { collect(chunk); }};
  }

private:
  struct download {
    std::uint64_t source = 0;
    std::string bytes;
    instant give_up{};
    std::size_t tries = 0;
    /// Null until it is whole, and for good if it is `broken`.
    std::shared_ptr<const model_card> card;
    bool broken = false;
  };

  void review() {
    std::map<std::string, download> wanted;
    for (const auto& [service, fingerprint] : choose_models(records_, wiring_.state)) {
      wanted.insert(downloads_.extract(fingerprint));
      auto card = find_card(fingerprint);
      const bool needs_card = fingerprint != upstream_fingerprint && !is_function(fingerprint);
      if (!card && needs_card)
        card = fetch(fingerprint, wanted[fingerprint]);
      if (card || !needs_card)
        self_->send(wiring_.node, service_plan{service, card, settings_, fingerprint});
    }
    downloads_ = std::move(wanted);

    std::vector<std::string> conflicts = describe_conflicts(records_, wiring_.state);
    for (const std::string& conflict : conflicts)
      if (!std::ranges::binary_search(conflicts_, conflict))
        spdlog::warn("{}", conflict);
    conflicts_ = std::move(conflicts);
  }

  [[nodiscard]] std::shared_ptr<const model_card> find_card(const std::string& fingerprint) const {
    for (const auto& [service, state] : wiring_.state.services)
      if (state.fingerprint == fingerprint)
        return state.card;
    return nullptr;
  }

  /// Starts over with the next node that has the model, whenever a download stands still.
  std::shared_ptr<const model_card> fetch(const std::string& fingerprint, download& state) {
    if (state.card || state.broken || self_->clock().now() < state.give_up)
      return state.card;
    std::vector<std::uint64_t> sources;
    for (const instance_record& record : records_)
      if (record.fingerprint == fingerprint)
        sources.push_back(record.instance.node);
    state.source = sources[state.tries++ % sources.size()];
    state.bytes.clear();
    ask(fingerprint, state);
    return nullptr;
  }

  void ask(const std::string& fingerprint, download& state) {
    state.give_up = self_->clock().now() + chunk_timeout;
    self_->send(wiring_.link, card_request{wiring_.state.incarnation, state.source, fingerprint,
                                           state.bytes.size()});
  }

  void collect(const card_chunk& chunk) {
    const auto found = downloads_.find(chunk.fingerprint);
    if (found == downloads_.end())
      return;
    download& state = found->second;
    if (state.card || chunk.from != state.source || chunk.offset != state.bytes.size())
      return;
    state.bytes += chunk.bytes;
    if (!chunk.last && state.bytes.size() < max_card_bytes) {
      ask(chunk.fingerprint, state);
      return;
    }
    try {
      state.card = std::make_shared<const model_card>(decode_card(std::exchange(state.bytes, {})));
    } catch (const std::exception& error) {
      spdlog::error("cannot use the tokenizer of model {:.12}: {}", chunk.fingerprint,
                    error.what());
      state.broken = true;
    }
    review();
  }

  void answer(const card_request& request) {
    const auto card = find_card(request.fingerprint);
    if (!card)
      return;
    std::string& bytes = encoded_[request.fingerprint];
    if (bytes.empty())
      bytes = encode_card(*card);
    const std::size_t offset = std::min<std::size_t>(request.offset, bytes.size());
    const bool last = offset + chunk_bytes >= bytes.size();
    self_->send(wiring_.link, card_chunk{request.to, request.from, request.fingerprint, offset,
                                         bytes.substr(offset, chunk_bytes), last});
    if (last)
      encoded_.erase(request.fingerprint);
  }

  handle::pointer self_;
  admission_settings settings_;
  wiring wiring_;
  std::vector<instance_record> records_;
  /// These two are by fingerprint.
  std::map<std::string, download> downloads_;
  std::map<std::string, std::string> encoded_;
  std::vector<std::string> conflicts_;
};

} // namespace

catalog_actor spawn_catalog(caf::actor_system& system, const admission_settings& settings) {
  return spawn_hosted<catalog>(system, settings);
}

} // namespace troupe
