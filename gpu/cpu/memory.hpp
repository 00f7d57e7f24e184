#pragma once

#include <cstddef>
#include <memory>

namespace troupe::gpu::cpu {

using memory = std::shared_ptr<std::byte>;

enum class page_size : bool { normal, huge };

/// Maps zeroed, aligned memory that becomes resident only where it is touched.
memory map_memory(std::size_t bytes, page_size size);

/// Packs matrices side by side, so that those smaller than a huge page still sit in one.
class weight_arena {
public:
  memory allocate(std::size_t bytes);

private:
  memory block_;
  std::size_t used_ = 0;
};

} // namespace troupe::gpu::cpu
