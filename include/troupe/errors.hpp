#pragma once

// Every layer throws these, so they are defined at the bottom. That file is installed as this one.
#include "../../base/errors.hpp"
