# A library, so that it is optimised.
troupe_library(paged_engine paged_engine.cpp LINK troupe_text)
troupe_test(policies
  attempt_tracker_test.cpp balancer_test.cpp batching_test.cpp catalog_test.cpp dispatch_test.cpp
  fairness_test.cpp
  lifecycle_test.cpp link/channel_test.cpp link/row_window_test.cpp link/survey_test.cpp
  memory_test.cpp placement_test.cpp route_test.cpp scheduler_test.cpp
  teamwork_test.cpp upstream/bridge_test.cpp upstream/continuation_test.cpp
  upstream/engine_choice_test.cpp upstream/engine_reply_test.cpp upstream/upstream_test.cpp
  records_test.cpp
  LINK troupe_actors troupe_paged_engine)
troupe_test(actors
  cluster_test.cpp idle_device_test.cpp link/link_test.cpp names_test.cpp node_test.cpp
  placer_test.cpp shared_machine_test.cpp wire/wire_test.cpp
  LINK troupe_simulator)
