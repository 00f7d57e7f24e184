#include "model/formats/gguf/gguf_parts.hpp"

#include "gpu/tensor_formats.hpp"
#include "model/formats/gguf/ggml_types.hpp"
#include "model/formats/weight_files.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <charconv>

namespace troupe {
namespace {

constexpr const char* total_key = "split.tensors.count";
constexpr std::int64_t max_total = 1 << 20;

std::string name_in_layer(std::uint32_t layer, std::string_view rest) {
  return fmt::format("blk.{}.{}", layer, rest);
}

gpu::tensor_type checked_type(const gguf_file& file, const gguf_tensor& tensor) {
  const auto type = find_ggml_type(tensor.type);
  if (!type)
    refuse_file(file.path,
                fmt::format("holds {} as {}, which is not supported; {} are. Choose another "
                            "quantisation, such as Q4_K_M, or serve this one with llama-server "
                            "behind --upstream",
                            tensor.name, ggml_type_name(tensor.type), list_ggml_types()));
  const gpu::tensor_format& format = format_of(*type);
  if (!is_float(*type) && (tensor.shape.size() < 2 || tensor.shape.back() % format.block != 0))
    refuse_file(file.path, fmt::format("holds {} as {}, which is only for matrices whose rows are "
                                       "multiples of {} weights",
                                       tensor.name, format.name, format.block));
  return *type;
}

/// Checks that each tensor has a type that is supported, and bytes of its own within the file.
void check_tensors(const gguf_file& file) {
  std::multimap<std::uint64_t, const gguf_tensor*> by_offset;
  for (const gguf_tensor& tensor : file.tensors)
    by_offset.emplace(tensor.offset, &tensor);
  std::uint64_t end = 0;
  for (const auto& [offset, tensor] : by_offset) {
    if (offset < end)
      refuse_file(file.path, fmt::format("is a damaged GGUF file: the tensor {} overlaps another",
                                         tensor->name));
    end = offset + format_of(checked_type(file, *tensor)).bytes(tensor->elements);
  }
  require_size(file.path, file.bytes, end);
}

} // namespace

gguf_name gguf_name::of(std::string_view name) {
  constexpr std::string_view prefix = "blk.";
  std::uint32_t layer = 0;
  if (name.starts_with(prefix))
    std::from_chars(name.data() + prefix.size(), name.data() + name.size(), layer);
  // Only the usual spelling counts, so that no two names mean one tensor.
  const std::string start = name_in_layer(layer, "");
  return name.starts_with(start) ? gguf_name{layer, name.substr(start.size())}
                                 : gguf_name{{}, name};
}

void check_part(const gguf_file& file, std::size_t index, std::size_t count) {
  const auto number = [&](const char* key) {
    return static_cast<std::size_t>(file.metadata.whole(key, 0, UINT16_MAX).value_or(0));
  };
  // Merging the parts leaves a count of 0.
  const std::size_t own_count = std::max<std::size_t>(number("split.count"), 1);
  const std::size_t own_index = number("split.no");
  if (own_index == index && own_count == count)
    return;
  const std::string found = fmt::format("is part {} of {}", own_index + 1, own_count);
  refuse_file(file.path,
              count == 1
                  ? fmt::format("{}, and the other parts are missing. Put them all in one folder, "
                                "with names that end as in -00001-of-{:05}.gguf",
                                found, own_count)
                  : fmt::format("{} by its header, but part {} of {} by its name. Copy or download "
                                "the parts again",
                                found, index + 1, count));
}

gguf_parts::gguf_parts(const gguf_file& first, std::size_t count, std::uint32_t layers,
                       fetcher fetch)
    : first_path_(first.path), layers_(layers), declared_tensors_(first.tensors.size()),
      fetch_(std::move(fetch)), parts_(count) {
  if (count > 1) {
    first.metadata.require(total_key);
    declared_tensors_ = first.metadata.whole(total_key, 0, max_total).value_or(0);
  }
  if (declared_tensors_ == 0)
    refuse_file(first.path, "holds a vocabulary and no weights. Name the model's own file");
  add(first, 0);
}

void gguf_parts::open(std::size_t index) {
  if (parts_[index].is_open)
    return;
  const gguf_file file = read_gguf_file(fetch_(index));
  check_part(file, index, parts_.size());
  if (const auto total = file.metadata.whole(total_key, 0, max_total);
      total && static_cast<std::size_t>(*total) != declared_tensors_)
    file.metadata.refuse(total_key, "is not that of the first part, so this is another model's");
  add(file, index);
}

void gguf_parts::add(const gguf_file& file, std::size_t index) {
  check_tensors(file);
  std::map<std::string, located_tensor> added;
  part opened{.is_open = true};
  for (const gguf_tensor& tensor : file.tensors) {
    if (tensors_.contains(tensor.name))
      refuse_file(file.path, fmt::format("holds {}, as another part does", tensor.name));
    const auto layer = gguf_name::of(tensor.name).layer;
    if (layer >= layers_ || (!names_.empty() && !names_.contains(tensor.name)))
      refuse_file(file.path, fmt::format("holds {}, which a model of {} equal layers does not use",
                                         tensor.name, layers_));
    if (layer)
      opened.layers.insert(*layer);
    added[tensor.name] = {file.path, tensor.shape, checked_type(file, tensor), tensor.offset};
  }
  // A part that is refused leaves nothing behind, since it may be asked for again.
  tensors_.merge(added);
  parts_[index] = std::move(opened);
}

/// Returns nothing unless the prediction comes to the declared total. If it does and is wrong, a
/// predicted tensor is absent, so no chain of spans can run the model without a refusal.
std::set<std::string> gguf_parts::predict_names() const {
  std::set<std::string> names;
  std::set<std::string_view> in_layers;
  for (const auto& [name, tensor] : tensors_)
    if (const gguf_name parsed = gguf_name::of(name); parsed.layer)
      in_layers.insert(parsed.rest);
    else
      names.insert(name);
  if (names.size() + in_layers.size() * layers_ != declared_tensors_)
    return {};
  for (std::uint32_t layer = 0; layer < layers_; ++layer)
    for (const std::string_view rest : in_layers)
      names.insert(name_in_layer(layer, rest));
  return names;
}

void gguf_parts::survey() {
  for (std::size_t index = 0; index < parts_.size(); ++index)
    if (!parts_[index].is_open) {
      if (names_ = predict_names(); !names_.empty())
        return;
      open(index);
    }
  if (tensors_.size() != declared_tensors_)
    refuse_file(first_path_, fmt::format("declares {} tensors, but the parts hold {}",
                                         declared_tensors_, tensors_.size()));
  for (const auto& [name, tensor] : tensors_)
    names_.insert(name);
}

/// Layers mostly come in order, so this interpolates between the open parts on either side.
std::optional<std::size_t> gguf_parts::likeliest_closed_part(std::uint32_t layer) const {
  struct point {
    double layer = 0;
    double part = 0;
  };
  point before;
  point after{static_cast<double>(layers_), static_cast<double>(parts_.size())};
  for (std::size_t index = 0; index < parts_.size(); ++index) {
    const std::set<std::uint32_t>& held = parts_[index].layers;
    if (held.empty())
      continue;
    if (*held.rbegin() > layer) {
      after = {static_cast<double>(*held.begin()), static_cast<double>(index)};
      break;
    }
    before = {static_cast<double>(*held.rbegin()), static_cast<double>(index + 1)};
  }
  const double share = (layer - before.layer) / std::max(after.layer - before.layer, 1.0);
  const double guess = std::lerp(before.part, after.part, std::clamp(share, 0.01, 0.99));
  const auto distance = [&](std::size_t index) {
    return std::abs(static_cast<double>(index) + 0.5 - guess);
  };
  std::optional<std::size_t> best;
  for (std::size_t index = 0; index < parts_.size(); ++index)
    if (!parts_[index].is_open && (!best || distance(index) < distance(*best)))
      best = index;
  return best;
}

located_tensor gguf_parts::locate(const std::string& name) {
  const std::scoped_lock lock(mutex_);
  while (!tensors_.contains(name)) {
    const auto next = likeliest_closed_part(gguf_name::of(name).layer.value_or(0));
    if (!next)
      refuse_file(first_path_, "and its other parts lack the tensor " + name);
    open(*next);
  }
  return tensors_.at(name);
}

gpu::tensor_type gguf_parts::expected_type(const std::string& name) const {
  const std::scoped_lock lock(mutex_);
  auto found = tensors_.find(name);
  // Recipes spend more bits on the first layers, so the last one that is known is more typical.
  for (std::uint32_t layer = layers_; found == tensors_.end() && layer > 0; --layer)
    found = tensors_.find(name_in_layer(layer - 1, gguf_name::of(name).rest));
  if (found == tensors_.end())
    throw std::logic_error("no part is expected to hold " + name);
  return found->second.type;
}

} // namespace troupe
