#include "gpu/cuda/module.hpp"
#include "tests/gpu/cuda/fixtures.hpp"
#include "tests/support/catch.hpp"

#include <dlfcn.h>

using namespace troupe::gpu;
using troupe::test::scoped_variable;

TEST_CASE("a program with no module beside it says where it looked", "[loader]") {
  const scoped_variable module("TROUPE_CUDA_MODULE", "");
  CHECK_THROWS_WITH(count_cuda_devices(),
                    mentions("built without the CUDA Toolkit") && mentions("../lib/troupe"));
}

TEST_CASE("a module that is missing, or is something else, is named", "[loader]") {
  const scoped_variable missing("TROUPE_CUDA_MODULE", "/nowhere/libtroupe_cuda.so");
  CHECK_THROWS_WITH(count_cuda_devices(), mentions("/nowhere/libtroupe_cuda.so: cannot open"));
  const scoped_variable other("TROUPE_CUDA_MODULE", "libm.so.6");
  CHECK_THROWS_WITH(make_cuda_backend(0), "libm.so.6 is not Troupe's CUDA module");
}

TEST_CASE("a module refuses a program built from other headers", "[loader]") {
  void* library = dlopen(TROUPE_HOST_MODULE, RTLD_NOW);
  REQUIRE(library != nullptr);
  const auto entry =
      reinterpret_cast<decltype(&troupe_cuda_module)>(dlsym(library, "troupe_cuda_module"));
  CHECK(entry("another digest") == nullptr);
  const scoped_variable module("TROUPE_CUDA_MODULE", TROUPE_HOST_MODULE);
  CHECK(make_cuda_backend(1)->name() == "cuda:1");
}

#ifdef TROUPE_REAL_MODULE
TEST_CASE("the module that nvcc built loads, and says why it has no GPU", "[loader]") {
  const scoped_variable module("TROUPE_CUDA_MODULE", TROUPE_REAL_MODULE);
  const scoped_variable hidden("CUDA_VISIBLE_DEVICES", "-1");
  CHECK_THROWS_WITH(count_cuda_devices(), mentions("NVIDIA driver"));
}
#endif
