#include "gpu/cuda/loader.hpp"

#include "gpu/cuda/module.hpp"

#include <dlfcn.h>
#include <link.h>

#include <cstdlib>
#include <filesystem>
#include <stdexcept>

namespace troupe::gpu {
namespace {

/// The folder of the file that holds this code: the program, or libtroupe.
std::filesystem::path own_folder() {
  Dl_info symbol{};
  link_map* file = nullptr;
  dladdr1(reinterpret_cast<void*>(&own_folder), &symbol, reinterpret_cast<void**>(&file),
          RTLD_DL_LINKMAP);
  const bool is_library = file != nullptr && *file->l_name != '\0';
  return std::filesystem::weakly_canonical(is_library ? file->l_name : "/proc/self/exe")
      .parent_path();
}

std::string find_module() {
  if (const char* chosen = std::getenv("TROUPE_CUDA_MODULE"); chosen != nullptr && *chosen != '\0')
    return chosen;
  const auto folder = own_folder();
  // The last is for a library in a folder such as lib/x86_64-linux-gnu.
  for (const auto& candidate :
       {folder, folder.parent_path() / "lib" / "troupe", folder.parent_path() / "troupe"}) {
    const auto path = candidate / "libtroupe_cuda.so";
    if (!std::filesystem::exists(path))
      continue;
    // Asked first, so that a machine with no GPU does not map half a gigabyte of cuBLAS.
    if (dlopen("libcuda.so.1", RTLD_LAZY | RTLD_LOCAL) == nullptr)
      throw std::runtime_error(std::string("no NVIDIA driver is installed (") + dlerror() + ")");
    return path;
  }
  throw std::runtime_error(
      "this program was built without the CUDA Toolkit, or moved without its "
      "module: there is no libtroupe_cuda.so in " +
      folder.string() +
      " or in ../lib/troupe; install the toolkit and build again, or install troupe-cuda");
}

/// The module is never unloaded: back ends and exceptions hold its code.
const cuda_module& load_module() {
  const std::string path = find_module();
  void* library = dlopen(path.c_str(), RTLD_NOW | RTLD_LOCAL);
  if (library == nullptr)
    throw std::runtime_error(std::string("cannot load the CUDA back end or a library it needs: ") +
                             dlerror());
  const auto entry =
      reinterpret_cast<decltype(&troupe_cuda_module)>(dlsym(library, "troupe_cuda_module"));
  if (entry == nullptr)
    throw std::runtime_error(path + " is not Troupe's CUDA module");
  const cuda_module* functions = entry(TROUPE_CUDA_ABI);
  if (functions == nullptr)
    throw std::runtime_error(path + " belongs to another version of Troupe; build both again");
  return *functions;
}

} // namespace

int count_cuda_devices() {
  return load_module().count_devices();
}

std::unique_ptr<backend> make_cuda_backend(int index) {
  return load_module().make_backend(index);
}

ceilings measure_cuda_ceilings(int index) {
  return load_module().measure_ceilings(index);
}

} // namespace troupe::gpu
