#include "model/formats/gguf/ggml_types.hpp"

#include "gpu/tensor_formats.hpp"

#include <fmt/format.h>

#include <vector>

namespace troupe {
namespace {

/// GGML's types by number, with those that it has dropped. One is supported if
/// `gpu::tensor_formats` has its name.
constexpr auto type_names = std::to_array<std::string_view>({
    "F32",   "F16",        "Q4_0",       "Q4_1",       "Q4_2",     "Q4_3",     "Q5_0",
    "Q5_1",  "Q8_0",       "Q8_1",       "Q2_K",       "Q3_K",     "Q4_K",     "Q5_K",
    "Q6_K",  "Q8_K",       "IQ2_XXS",    "IQ2_XS",     "IQ3_XXS",  "IQ1_S",    "IQ4_NL",
    "IQ3_S", "IQ2_S",      "IQ4_XS",     "I8",         "I16",      "I32",      "I64",
    "F64",   "IQ1_M",      "BF16",       "Q4_0_4_4",   "Q4_0_4_8", "Q4_0_8_8", "TQ1_0",
    "TQ2_0", "IQ4_NL_4_4", "IQ4_NL_4_8", "IQ4_NL_8_8", "MXFP4",    "NVFP4",    "Q1_0",
    "Q2_0",  "F8_E4M3",
});

} // namespace

std::optional<gpu::tensor_type> find_ggml_type(std::uint32_t number) {
  for (const gpu::tensor_type type : gpu::tensor_types)
    if (number < type_names.size() && format_of(type).name == type_names[number])
      return type;
  return std::nullopt;
}

std::string ggml_type_name(std::uint32_t number) {
  return number < type_names.size() ? std::string(type_names[number])
                                    : fmt::format("the unknown type {}", number);
}

std::string list_ggml_types() {
  std::vector<std::string_view> names;
  for (std::uint32_t number = 0; number < type_names.size(); ++number)
    if (find_ggml_type(number))
      names.push_back(type_names[number]);
  return fmt::format("{}", fmt::join(names, ", "));
}

} // namespace troupe
