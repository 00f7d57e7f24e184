#pragma once

#include <boost/describe/class.hpp>

#include <cstddef>

/// What custom_service answers. Boost.JSON converts a struct that is described like this.
struct text_size {
  std::size_t words = 0;
  std::size_t bytes = 0;
};
BOOST_DESCRIBE_STRUCT(text_size, (), (words, bytes))
