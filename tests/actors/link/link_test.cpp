#include "actors/link/frames.hpp"
#include "actors/link/link.hpp"
#include "simulator/virtual_world.hpp"
#include "tests/support/catch.hpp"

#include <caf/event_based_actor.hpp>
#include <caf/send.hpp>

using namespace troupe;

TEST_CASE("orders bounce off a node that has said hello, until it shows that it has heard ours") {
  constexpr address dispatcher{1, 1};
  constexpr address instance{2, 1};
  int bounced = 0;
  int sent = 0;
  virtual_world world;
  // It stands in for all the link's neighbours.
  const auto listen = [&](caf::event_based_actor* self, const address& awaited) -> caf::behavior {
    self->set_default_handler(caf::drop);
    return {[&, awaited](const peer_lost& loss) {
              bounced += loss.bounced && loss.peer == awaited ? 1 : 0;
            },
            [&](const send_frame& out) {
              sent += std::holds_alternative<orders>(decode_frame(out.bytes)) ? 1 : 0;
            }};
  };
  const caf::actor stub = world.system.spawn(listen, instance);
  cluster_plan plan{"one"};
  plan.spawn_wire = [&](caf::actor_system&, const wire_listener&) {
    return caf::actor_cast<wire_actor>(stub);
  };
  const link_actor link = spawn_link(world.system, dispatcher.node, "one", plan);
  caf::anon_send(link, wiring{});
  caf::anon_send(link, attach_dispatcher{dispatcher, caf::actor_cast<dispatcher_actor>(stub)});
  caf::anon_send(link, connection_opened{7, "", "two"});
  for (const frame& heard : {frame(node_hello{instance.node, "two", "two"}), frame(heartbeat{})}) {
    caf::anon_send(link, frame_received{7, encode_frame(heard)});
    caf::anon_send(link, orders{dispatcher, instance});
    world.run();
    CHECK(bounced == 1);
  }
  CHECK(sent == 1);
  caf::anon_send_exit(link, caf::exit_reason::kill);
  caf::anon_send_exit(stub, caf::exit_reason::kill);
  world.run();
}
