#pragma once

#include "messages/bulk.hpp"
#include "messages/card_text.hpp"
#include "messages/links.hpp"
#include "messages/membership.hpp"
#include "messages/traffic.hpp"

#include <variant>

namespace troupe {

/// All that one link says to another. A frame is the alternative's index as one byte, then its
/// fields as CAF serialises them, then any number of zeros. In every version of the protocol, the
/// first frame is the byte 0 and then the version, as four big-endian bytes.
using frame = std::variant<node_hello, introductions, heartbeat, farewell, orders, step_report,
                           record_news, card_request, card_reply, instance_traffic, echo,
                           link_report, bulk_chunk, bulk_receipt>;

std::string encode_frame(frame message);
/// Throws std::runtime_error for a malformed frame, or a hello of another protocol version.
frame decode_frame(std::string_view bytes);

std::string encode_card(card_text card);
/// Throws std::runtime_error.
card_text decode_card(std::string_view bytes);

} // namespace troupe
