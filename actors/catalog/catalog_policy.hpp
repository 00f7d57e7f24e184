#pragma once

#include "actors/catalog/retirement.hpp"
#include "messages/deployment.hpp"
#include "messages/membership.hpp"

#include <utility>

namespace troupe {

/// What the events so far require a catalog to send.
struct catalog_decisions {
  service_changes changes;
  std::vector<card_request> requests;
  /// The services whose dispatchers' counts are to be given to `note_totals`.
  std::vector<std::string> surveys;
};

/// Chooses the model for each name that a node does not load itself, and downloads its card from a
/// node that has it. It keeps the model in use while any instance has it, and otherwise takes the
/// lowest fingerprint that is online.
class catalog_policy {
public:
  /// A request is lost with its connection, or with a catalog that crashes, so it is repeated.
  static constexpr duration request_period = std::chrono::seconds(2);

  /// The services that it takes up get these `settings`.
  explicit catalog_policy(const admission_settings& settings) : settings_(settings) {}

  void set_node(node_state state) { node_ = std::move(state); }
  /// The records are in a registry's order.
  void review(std::vector<instance_record> records, instant now,
              std::span<const node_outlook> outlooks = {});
  void note_totals(const std::string& service, service_totals totals) {
    retirement_.note_totals(service, std::move(totals), decisions_.changes);
  }
  void collect(const card_reply& reply, instant now);
  /// The card that another node asks for, if this node has it.
  [[nodiscard]] std::optional<card_reply> answer(const card_request& request) const;

  catalog_decisions take_decisions() { return std::exchange(decisions_, {}); }

private:
  struct download {
    std::uint64_t source = 0;
    instant next_request{};
    /// The card is null until it is whole, and for good if it is `broken`.
    std::shared_ptr<const model_card> card;
    bool broken = false;
  };

  void review(instant now);
  [[nodiscard]] std::map<std::string, const instance_record*> choose_models() const;
  [[nodiscard]] std::shared_ptr<const model_card> find_card(const std::string& fingerprint) const;
  std::shared_ptr<const model_card> fetch(const std::string& fingerprint, download& state,
                                          instant now);

  admission_settings settings_;
  node_state node_;
  std::vector<instance_record> records_;
  /// The cards on their way, by fingerprint.
  std::map<std::string, download> downloads_;
  /// The conflicts that have been logged.
  std::vector<std::string> conflicts_;
  retirement retirement_;
  catalog_decisions decisions_;
};

} // namespace troupe
