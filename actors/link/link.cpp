#include "actors/link/link.hpp"

#include "actors/hosting.hpp"

namespace troupe {
namespace {

struct link {
  using handle = link_actor;
  static constexpr const char* name = "link";

  explicit link(handle::pointer actor) : self(actor) {}

  handle::behavior_type make_behavior() {
    self->set_down_handler([this](const caf::down_msg& down) {
      detach(down.source, instances, dispatchers);
      detach(down.source, dispatchers, instances);
    });
    return {
        [this](const attach_instance& peer) { self->monitor(instances[peer.at] = peer.instance); },
        [this](const attach_dispatcher& peer) {
          self->monitor(dispatchers[peer.at] = peer.dispatcher);
        },
        [this](orders& packet) { deliver(std::move(packet), instances, dispatchers); },
        [this](step_report& packet) { deliver(std::move(packet), dispatchers, instances); }};
  }

  template <class Packet, class Receivers, class Senders>
  void deliver(Packet packet, const Receivers& receivers, const Senders& senders) {
    if (const auto receiver = receivers.find(packet.to); receiver != receivers.end())
      self->send(receiver->second, std::move(packet));
    else if (const auto sender = senders.find(packet.from); sender != senders.end())
      self->send(sender->second, peer_lost{packet.to});
  }

  template <class Peers, class Others>
  void detach(const caf::actor_addr& ended, Peers& peers, const Others& others) {
    std::erase_if(peers, [&](const auto& peer) {
      if (peer.second.address() != ended)
        return false;
      for (const auto& other : others)
        self->send(other.second, peer_lost{peer.first});
      return true;
    });
  }

  handle::pointer self;
  std::map<address, instance_actor> instances;
  std::map<address, dispatcher_actor> dispatchers;
};

} // namespace

link_actor spawn_link(caf::actor_system& system) {
  return spawn_hosted<link>(system);
}

} // namespace troupe
