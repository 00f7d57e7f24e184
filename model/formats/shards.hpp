#pragma once

#include "model/formats/checkpoint.hpp"

#include <functional>
#include <map>

namespace troupe {

/// Maps a tensor's name to its file's.
using shard_index = std::map<std::string, std::string>;

/// Calls `fetch`, from one thread at a time, when it is first asked about a tensor of that file.
std::unique_ptr<checkpoint>
open_shards_on_demand(shard_index index,
                      std::function<std::filesystem::path(const std::string& file)> fetch);

/// Stands for shards that are not here, to size them: it has their names, gives each `type`, and
/// cannot be read.
std::unique_ptr<checkpoint> outline_shards(shard_index index, gpu::tensor_type type);

} // namespace troupe
