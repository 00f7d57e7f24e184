#pragma once

#include "messages/steps.hpp"

#include <optional>
#include <utility>

namespace troupe {

/// The life of one of a node's devices: it loads, serves, moves to other layers, loads again after
/// a fault, and may be given up.
class device_life {
public:
  enum class phase : std::uint8_t {
    loading,
    serving,
    /// Its instances are requeuing their work, so that it can load other layers.
    vacating,
    given_up,
  };
  enum class recovery : std::uint8_t { load_again, give_up, end_node };

  void loaded(std::vector<loaded_engine> engines) {
    engines_ = std::move(engines);
    phase_ = phase::serving;
    has_served_ = true;
    former_layers_.reset();
  }

  /// Gives it the layers of `--layers auto`. Returns false if it cannot move now.
  [[nodiscard]] bool assign(layer_range layers) {
    if (layers_ && phase_ != phase::serving)
      return false;
    if (layers_)
      phase_ = phase::vacating;
    former_layers_ = std::exchange(layers_, layers);
    return true;
  }

  /// Its instances have stopped, and it is about to load again.
  void unload() {
    engines_.clear();
    phase_ = phase::loading;
  }

  /// Its actor has crashed. One that fails while it loads would only fail again, unless it was
  /// trying new layers, in which case it goes back to those that it had.
  recovery crashed(const std::string& cause, bool may_restart) {
    const bool was_loaded = phase_ != phase::loading;
    unload();
    if (!has_served_)
      return recovery::end_node;
    if (was_loaded || former_layers_)
      fault_ = cause;
    if (!may_restart || (!was_loaded && !former_layers_)) {
      phase_ = phase::given_up;
      return recovery::give_up;
    }
    if (!was_loaded)
      layers_ = std::exchange(former_layers_, std::nullopt);
    return recovery::load_again;
  }

  [[nodiscard]] bool is(phase asked) const { return phase_ == asked; }
  [[nodiscard]] bool has_served() const { return has_served_; }
  /// One engine for each of its services, or none while it is not loaded.
  [[nodiscard]] const std::vector<loaded_engine>& engines() const { return engines_; }
  [[nodiscard]] std::optional<layer_range> layers() const { return layers_; }
  /// What last went wrong after it had served.
  [[nodiscard]] const std::string& fault() const { return fault_; }

private:
  phase phase_ = phase::loading;
  bool has_served_ = false;
  std::vector<loaded_engine> engines_;
  std::optional<layer_range> layers_;
  /// The layers that it is moving away from.
  std::optional<layer_range> former_layers_;
  std::string fault_;
};

} // namespace troupe
