#pragma once

/// The header to include. Nothing in `troupe::detail` is part of the API.

#include "calls.hpp"
#include "errors.hpp"
#include "items.hpp"
#include "node.hpp"
#include "service.hpp"
