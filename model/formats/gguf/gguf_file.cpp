#include "model/formats/gguf/gguf_file.hpp"

#include "model/formats/weight_files.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <bit>
#include <cstring>
#include <fstream>
#include <set>

namespace troupe {
namespace {

namespace fs = std::filesystem;
namespace json = boost::json;

// Real headers stay far below these: the largest take 16 MB, and have 500,000 merges.
constexpr std::uint64_t max_header_bytes = 100'000'000;
constexpr std::uint64_t max_keys = 65'536;
constexpr std::uint64_t max_tensors = 65'536;
constexpr std::uint64_t max_array_length = 4'194'304;
constexpr std::uint64_t max_name_bytes = 1024;
constexpr std::uint64_t max_dimensions = 4;
/// Bounds a tensor's elements and its offset, so that no sum or product of sizes overflows.
constexpr std::uint64_t max_extent = (1ULL << 48) - 1;

/// The types of values, by the format's numbers.
enum value_type : std::uint8_t {
  u8,
  i8,
  u16,
  i16,
  u32,
  i32,
  f32,
  boolean,
  string,
  list,
  u64,
  i64,
  f64
};

/// The size of a value of each type; for a string, that of its length.
constexpr std::array<std::size_t, 13> value_bytes{1, 1, 2, 2, 4, 4, 4, 1, 8, 0, 8, 8, 8};

template <class T>
T load(std::string_view bytes) {
  T value{};
  bytes.copy(reinterpret_cast<char*>(&value), sizeof value);
  return value;
}

/// Decodes the number or boolean at the start of `bytes`.
json::value number_at(std::uint32_t type, std::string_view bytes) {
  switch (type) {
  case u8:
    return load<std::uint8_t>(bytes);
  case i8:
    return load<std::int8_t>(bytes);
  case u16:
    return load<std::uint16_t>(bytes);
  case i16:
    return load<std::int16_t>(bytes);
  case u32:
    return load<std::uint32_t>(bytes);
  case i32:
    return load<std::int32_t>(bytes);
  case u64:
    return load<std::uint64_t>(bytes);
  case i64:
    return load<std::int64_t>(bytes);
  case f32:
    return load<float>(bytes);
  case f64:
    return load<double>(bytes);
  default:
    return bytes.front() != 0;
  }
}

/// Removes one value from the front of `bytes`, and returns it, without the length of a string.
std::string_view take_value(std::uint32_t type, std::string_view& bytes) {
  const std::size_t start = type == string ? value_bytes[string] : 0;
  const std::size_t size = type == string ? load<std::uint64_t>(bytes) : value_bytes.at(type);
  const std::string_view value = bytes.substr(start, size);
  bytes.remove_prefix(start + size);
  return value;
}

json::value take_json(std::uint32_t type, std::string_view& bytes) {
  const std::string_view stored = take_value(type, bytes);
  if (type == string)
    return json::string(stored);
  json::value number = number_at(type, stored);
  // As text, a NaN cannot slip through the check of a range.
  if (number.is_double() && !std::isfinite(number.get_double()))
    return json::string(fmt::format("{}", number.get_double()));
  return number;
}

/// Reads a header from front to back. Nothing is allocated for bytes that the file does not have.
class header_reader {
public:
  explicit header_reader(const fs::path& path) : path_(path), in_(path, std::ios::binary) {
    if (!in_)
      refuse(fmt::format("cannot be read: {}", std::strerror(errno)));
    size_ = fs::file_size(path);
  }

  gguf_file read() {
    check_magic();
    check_version();
    const std::uint64_t tensor_count = count("tensors", max_tensors);
    gguf_metadata metadata = read_metadata(count("keys", max_keys));
    const auto alignment =
        static_cast<std::uint64_t>(metadata.whole("general.alignment", 1, 1 << 30).value_or(32));
    if (!std::has_single_bit(alignment))
      metadata.refuse("general.alignment", "must be a power of two");

    std::vector<gguf_tensor> tensors;
    std::set<std::string> names;
    while (tensors.size() < tensor_count)
      if (const gguf_tensor& tensor = tensors.emplace_back(read_tensor(alignment));
          !names.insert(tensor.name).second)
        refuse_damaged(fmt::format("it has the tensor {} twice", tensor.name));
    for (gguf_tensor& tensor : tensors)
      tensor.offset += (position_ + alignment - 1) / alignment * alignment;
    return {path_, size_, std::move(metadata), std::move(tensors)};
  }

private:
  [[noreturn]] void refuse(std::string_view problem) const { refuse_file(path_, problem); }

  [[noreturn]] void refuse_damaged(std::string_view problem) const {
    refuse(fmt::format("is a damaged GGUF file: {}", problem));
  }

  void append(std::string& out, std::uint64_t bytes) {
    if (bytes > max_header_bytes - position_)
      refuse_damaged(
          fmt::format("its header is longer than the limit of {} bytes", max_header_bytes));
    if (bytes > size_ - position_)
      refuse(fmt::format(
          "is cut off: its {} bytes end within the header. Copy or download it again", size_));
    const std::size_t start = out.size();
    out.resize(start + bytes);
    if (!in_.read(out.data() + start, static_cast<std::streamsize>(bytes)))
      refuse("cannot be read to the end of its header");
    position_ += bytes;
  }

  template <class T>
  T next() {
    std::string bytes;
    append(bytes, sizeof(T));
    return load<T>(bytes);
  }

  template <class T = std::uint64_t>
  T count(std::string_view what, std::uint64_t most) {
    const T value = next<T>();
    if (value > most)
      refuse_damaged(fmt::format("it claims {} {}, and the limit is {}", value, what, most));
    return value;
  }

  /// Reads a key or a tensor's name, which messages may then quote.
  std::string name() {
    std::string text;
    append(text, count("bytes in a name", max_name_bytes));
    if (text.empty() ||
        std::ranges::any_of(text, [](unsigned char c) { return c < ' ' || c == 127; }))
      refuse_damaged("a name in its header is empty or is not text");
    return text;
  }

  void check_magic() {
    std::string magic;
    append(magic, std::min<std::uint64_t>(size_, 4));
    if (std::string_view("GGUF").starts_with(magic))
      return;
    if (magic == "vers")
      refuse("is a Git LFS pointer, not the weights: run `git lfs pull` in its folder");
    if (magic == "lmgg" || magic == "fmgg" || magic == "tjgg" || magic == "algg")
      refuse("is in the GGML format that came before GGUF. Download a GGUF file of the model");
    if (const auto first = magic.find_first_not_of(" \t\r\n");
        first != std::string::npos && magic[first] == '<')
      refuse("is a web page, not a GGUF file. Download the file itself: on the hub, its link has "
             "/resolve/ in place of /blob/");
    refuse("is not a GGUF file: it does not begin with \"GGUF\"");
  }

  void check_version() {
    const auto version = next<std::uint32_t>();
    if (version != 0 && version % 0x10000 == 0)
      refuse("is a big-endian GGUF file. Download the usual, little-endian one");
    if (version != 2 && version != 3)
      refuse(fmt::format("is in version {} of GGUF; versions 2 and 3 are supported", version));
  }

  void append_values(std::string& out, const std::string& key, std::uint32_t type,
                     std::size_t size) {
    if (type == list)
      refuse(fmt::format("has an array of arrays in {}, which is not supported", key));
    if (type >= value_bytes.size())
      refuse_damaged(fmt::format("{} has a value of the unknown type {}", key, type));
    if (type != string) {
      append(out, size * value_bytes[type]);
      return;
    }
    for (std::size_t index = 0; index < size; ++index) {
      const std::size_t start = out.size();
      append(out, value_bytes[string]);
      append(out, load<std::uint64_t>(std::string_view(out).substr(start)));
    }
  }

  gguf_metadata read_metadata(std::uint64_t keys) {
    constexpr std::size_t quoted = 8;
    json::object values;
    gguf_metadata::array_map arrays;
    while (values.size() < keys) {
      const std::string key = name();
      if (values.contains(key))
        refuse_damaged(fmt::format("it has the key {} twice", key));
      gguf_array value{.type = next<std::uint32_t>(), .size = 1};
      const bool is_array = value.type == list;
      if (is_array) {
        value.type = next<std::uint32_t>();
        value.size = count("elements in " + key, max_array_length);
      }
      append_values(value.bytes, key, value.type, value.size);
      std::string_view rest = value.bytes;
      if (!is_array) {
        values[key] = take_json(value.type, rest);
        continue;
      }
      json::array& start = values[key].emplace_array();
      while (start.size() < std::min(quoted, value.size))
        start.push_back(take_json(value.type, rest));
      if (value.size > quoted)
        start.emplace_back("...");
      arrays.emplace(key, std::move(value));
    }
    return {path_.string(), std::move(values), std::move(arrays)};
  }

  gguf_tensor read_tensor(std::uint64_t alignment) {
    gguf_tensor tensor{.name = name(), .elements = 1};
    tensor.shape.resize(count<std::uint32_t>("dimensions in " + tensor.name, max_dimensions));
    for (auto size = tensor.shape.rbegin(); size != tensor.shape.rend(); ++size) {
      *size = next<std::uint64_t>();
      if (*size == 0 || *size > max_extent / tensor.elements)
        refuse_damaged(fmt::format("the tensor {} is empty or impossibly large", tensor.name));
      tensor.elements *= *size;
    }
    tensor.type = next<std::uint32_t>();
    tensor.offset = next<std::uint64_t>();
    if (tensor.offset > max_extent || tensor.offset % alignment != 0)
      refuse_damaged(
          fmt::format("the tensor {} cannot lie at offset {}", tensor.name, tensor.offset));
    return tensor;
  }

  fs::path path_;
  std::ifstream in_;
  std::uint64_t size_ = 0;
  std::uint64_t position_ = 0;
};

/// Makes a vector of what `decode` makes of each element's bytes.
template <class Decode>
auto decode_all(const gguf_array& array, Decode decode) {
  std::vector<std::invoke_result_t<Decode, std::string_view>> values(array.size);
  std::string_view rest = array.bytes;
  for (auto& value : values)
    value = decode(take_value(array.type, rest));
  return values;
}

} // namespace

gguf_metadata::gguf_metadata(std::string file, json::object values, array_map arrays)
    : json_fields(of_file(std::move(file), std::move(values))), arrays_(std::move(arrays)) {}

std::vector<std::string_view> gguf_metadata::keys() const {
  std::vector<std::string_view> all;
  for (const auto& entry : values())
    all.emplace_back(entry.key());
  return all;
}

std::optional<std::size_t> gguf_metadata::length(std::string_view key) const {
  const auto found = arrays_.find(key);
  return found != arrays_.end() ? std::optional(found->second.size) : std::nullopt;
}

const gguf_array& gguf_metadata::array(std::string_view key) const {
  static const gguf_array none;
  if (const auto found = arrays_.find(key); found != arrays_.end())
    return found->second;
  if (has(key))
    refuse(key, "must be an array");
  return none;
}

std::vector<std::string_view> gguf_metadata::texts(std::string_view key) const {
  const gguf_array& stored = array(key);
  if (stored.size > 0 && stored.type != string)
    refuse(key, "must hold strings");
  return decode_all(stored, [](std::string_view bytes) { return bytes; });
}

std::vector<std::int64_t> gguf_metadata::integers(std::string_view key) const {
  const gguf_array& stored = array(key);
  if (stored.size > 0 && (stored.type == string || stored.type == f32 || stored.type == f64))
    refuse(key, "must hold whole numbers");
  return decode_all(stored, [&](std::string_view bytes) -> std::int64_t {
    const json::value number = number_at(stored.type, bytes);
    if (number.is_uint64() && number.get_uint64() > INT64_MAX)
      refuse(key, "holds a number that is too large");
    return number.is_bool() ? std::int64_t{number.get_bool()} : number.to_number<std::int64_t>();
  });
}

std::vector<float> gguf_metadata::floats(std::string_view key) const {
  const gguf_array& stored = array(key);
  if (stored.size > 0 && (stored.type == string || stored.type == boolean))
    refuse(key, "must hold numbers");
  return decode_all(stored, [&](std::string_view bytes) {
    return number_at(stored.type, bytes).to_number<float>();
  });
}

gguf_file read_gguf_file(const fs::path& path) {
  return header_reader(path).read();
}

} // namespace troupe
