// The input is the header and the data, to which the header's length is prefixed. If it does not
// begin like a header, it is the whole file.

#include "model/formats/checkpoint.hpp"
#include "tests/fuzz/target.hpp"

#include <boost/json/parse.hpp>
#include <boost/json/value_to.hpp>

#include <cstring>

namespace troupe::fuzz {
namespace {

namespace json = boost::json;

std::string file_of(std::string_view input) {
  if (!input.starts_with('{'))
    return std::string(input);
  const auto [header, data] = split_input(input);
  const std::uint64_t length = header.size();
  return std::string(reinterpret_cast<const char*>(&length), sizeof length)
      .append(header)
      .append(data);
}

std::vector<std::string> seeds() {
  const std::string input = join_input(json::parse(R"({"__metadata__": {"format": "pt"},
      "norm": {"dtype": "F32", "shape": [4], "data_offsets": [0, 16]},
      "up": {"dtype": "BF16", "shape": [2, 3], "data_offsets": [16, 28]},
      "down": {"dtype": "F16", "shape": [3, 2], "data_offsets": [28, 40]},
      "positions": {"dtype": "I64", "shape": [1, 1], "data_offsets": [40, 48]}})"),
                                       "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUV");
  return {input, file_of(input)};
}

void check_tensor(const checkpoint& weights, const std::string& name, const json::value& entry,
                  std::string_view data) {
  // A model asks for the shape that its config.json gives, which is as untrusted as the header.
  const tensor_spec spec{name, value_to<std::vector<std::size_t>>(entry.at("shape"))};
  if (spec.shape.empty() || spec.shape.size() > 2)
    return;
  held_tensor tensor;
  try {
    tensor = weights.read(spec);
  } catch (const std::runtime_error& error) {
    expect(is_refusal(error), "a refusal has the documented type");
    return;
  }
  const auto [begin, end] = value_to<std::array<std::size_t, 2>>(entry.at("data_offsets"));
  expect(begin <= end && end <= data.size(), "a tensor lies inside its file");
  auto bytes = static_cast<long double>(gpu::element_bytes(tensor.view.type));
  for (const std::size_t size : spec.shape)
    bytes *= static_cast<long double>(size);
  expect(bytes == static_cast<long double>(end - begin), "a tensor's bytes fill its shape");
  expect(std::memcmp(tensor.view.data, data.data() + begin, end - begin) == 0,
         "a tensor holds the bytes at its offsets");
}

bool run(std::string_view input) {
  const std::string file = file_of(input);
  std::unique_ptr<checkpoint> weights;
  try {
    weights = open_safetensors({as_file(file)});
  } catch (const std::runtime_error& error) {
    expect(is_refusal(error), "a refusal has the documented type");
    return false;
  }
  std::uint64_t length = 0;
  std::memcpy(&length, file.data(), sizeof length);
  const std::string_view rest = std::string_view(file).substr(sizeof length);
  const json::value header = json::parse(rest.substr(0, length));
  for (const std::string& name : weights->names())
    check_tensor(*weights, name, header.at(name), rest.substr(length));
  return true;
}

} // namespace

const target safetensors_target{seeds, run};

} // namespace troupe::fuzz
