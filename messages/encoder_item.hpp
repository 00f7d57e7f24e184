#pragma once

#include "base/token.hpp"

#include <cstdint>
#include <span>
#include <string>

namespace troupe {

/// The bytes of an encoder's batch item. They are token ids of 4 bytes each. For a model that
/// leaves prompts out of its pooling, the number of the prompt's tokens comes before them.
inline std::string encoder_item_bytes(std::span<const token_id> tokens, bool include_prompt,
                                      std::uint32_t prompt_tokens) {
  std::string bytes;
  if (!include_prompt)
    bytes.append(reinterpret_cast<const char*>(&prompt_tokens), sizeof prompt_tokens);
  return bytes.append(reinterpret_cast<const char*>(tokens.data()), tokens.size_bytes());
}

} // namespace troupe
