#pragma once

// Users' functions throw these too, so they are public.
#include "include/troupe/errors.hpp"
