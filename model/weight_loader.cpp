#include "model/weight_loader.hpp"

#include "base/units.hpp"
#include "gpu/weight_blocks.hpp"

#include <fmt/core.h>
#include <spdlog/spdlog.h>

#include <algorithm>
#include <cmath>
#include <ranges>

namespace troupe {

bool weight_loader::is_stored(const std::string& name) const {
  return std::ranges::binary_search(stored_, name);
}

std::uint64_t weight_loader::bytes() const {
  return static_cast<std::uint64_t>(std::min(bytes_, 0x1p63));
}

std::vector<gpu::tensor_type> weight_loader::matrix_types() const {
  const auto measured = std::views::keys(matrix_bytes_);
  std::vector<gpu::tensor_type> types(measured.begin(), measured.end());
  std::ranges::stable_sort(types, std::greater(),
                           [this](auto type) { return matrix_bytes_.at(type); });
  return types;
}

std::vector<held_tensor> weight_loader::take(const std::vector<tensor_spec>& specs,
                                             bool as_floats) {
  if (stop_.stop_requested())
    throw std::runtime_error("loading was stopped");
  if (progress_)
    progress_->show(static_cast<std::uint64_t>(loaded_bytes_));
  std::vector<held_tensor> tensors;
  for (const tensor_spec& spec : specs) {
    const gpu::tensor_type type = source_.type_of(spec);
    // Weights that come in blocks have been rounded once already.
    const bool as_int8 = !as_floats && quantize_ == quantization::int8 && is_float(type);
    const gpu::tensor_type held = as_int8 ? gpu::tensor_type::int8 : type;
    const double each = as_floats ? sizeof(float) : device_.weight_bytes(held);
    const double bytes = std::floor(each * static_cast<double>(spec.rows() * spec.shape.back()));
    if (loading_) {
      loaded_bytes_ += bytes;
      tensors.emplace_back(source_.read(spec)).view.as_int8 = as_int8;
      continue;
    }
    bytes_ += bytes;
    if (!as_floats)
      matrix_bytes_[held] += bytes;
    used_.insert(spec.name);
  }
  return tensors;
}

std::unique_ptr<gpu::matrix> weight_loader::matrix(const std::vector<tensor_spec>& specs) {
  const auto tensors = take(specs, false);
  std::vector<gpu::host_tensor> parts(tensors.size());
  std::ranges::transform(tensors, parts.begin(), &held_tensor::view);
  return loading_ ? device_.load_matrix(parts) : nullptr;
}

std::unique_ptr<gpu::matrix> weight_loader::gated_matrix(const tensor_spec& gate,
                                                         const tensor_spec& up) {
  const auto tensors = take({gate, up}, false);
  return loading_ ? device_.load_gated_matrix(tensors[0].view, tensors[1].view) : nullptr;
}

std::vector<float> weight_loader::floats(const std::vector<tensor_spec>& specs) {
  std::vector<float> values;
  for (const held_tensor& tensor : take(specs, true))
    std::ranges::copy(gpu::to_floats(tensor.view), std::back_inserter(values));
  return values;
}

std::unique_ptr<gpu::parameter> weight_loader::parameter(const std::vector<tensor_spec>& specs) {
  const std::vector<float> values = floats(specs);
  return loading_ ? device_.load_parameter(values) : nullptr;
}

void weight_loader::begin_loading(const std::vector<std::string>& prefixes,
                                  std::string_view advice) {
  // A tensor that nothing reads is arithmetic that would silently be left out.
  for (const std::string& name : stored_)
    if (!used_.contains(name) && !name.ends_with("rotary_emb.inv_freq") &&
        std::ranges::any_of(prefixes, [&](const auto& at) { return name.starts_with(at); }))
      throw std::runtime_error(
          fmt::format("the weights hold {}, which this architecture does not use", name));
  if (const std::uint64_t free = device_.free_memory(); bytes() > free)
    throw std::runtime_error(fmt::format("the weights need {}, and {} has {} free{}",
                                         format_size(bytes()), device_.name(), format_size(free),
                                         advice));
  loading_ = true;
  if (spdlog::should_log(spdlog::level::info))
    progress_.emplace("loading weights on " + device_.name(), 0, bytes());
}

} // namespace troupe
