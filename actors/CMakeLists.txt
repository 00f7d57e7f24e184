troupe_folder(USES api LINK CAF::io
  CAF balancer/balancer.cpp catalog/catalog.cpp device/device.cpp dispatcher/dispatcher.cpp
      gateway/gateway.cpp instance/instance.cpp link/frames.cpp link/link.cpp link/wire/wire.cpp
      node/node.cpp placer/placer.cpp registry/registry.cpp updater/updater.cpp
      upstream/upstream.cpp)
