// Hands the emulated kernels to Python as a Backend.
#include <pybind11/pybind11.h>
#include <sys/mman.h>
#include <unistd.h>

#include <mutex>

#include "tests/emulator/hardware.h"

// The kernels are compiled with -fsanitize=alignment,bounds, and these take the sanitizer's calls.
extern "C" void __ubsan_handle_type_mismatch_v1() { emulator::block.fail("misaligned access"); }
extern "C" void __ubsan_handle_out_of_bounds() { emulator::block.fail("index out of bounds"); }

namespace {

using namespace pyscene;

// Scratch is poisoned, and lies between pages that fault.
class FencedContext : public Context {
 public:
  void* scratch(size_t bytes) override {
    const size_t page = getpagesize(), size = round_up(bytes, 64), room = round_up(size, page);
    void* map = mmap(nullptr, room + 2 * page, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (map == MAP_FAILED) throw std::bad_alloc();
    maps_.emplace_back(map, [=](void* map) { munmap(map, room + 2 * page); });
    char* inside = static_cast<char*>(map) + page;
    mprotect(inside, room, PROT_READ | PROT_WRITE);
    std::memset(inside, emulator::kPoison, room);
    return inside + room - size;
  }

  void* stream() override { return nullptr; }
  int threads() override { return 1; }
  void parallel(int, void (*)(const void*, int), const void*) override { std::terminate(); }

 private:
  std::vector<std::shared_ptr<void>> maps_;
};

std::mutex one_call_at_a_time;

template <auto Entry, typename Problem>
void emulate(const Problem& problem, Context&) {
  FencedContext context;
  const std::lock_guard lock(one_call_at_a_time);
  (cuda::backend().*Entry)(problem, context);
}

const Backend kEmulated{"emulator",
                        emulate<&Backend::knn>,
                        emulate<&Backend::knn_belief>,
                        cuda::backend().packed_bytes,
                        emulate<&Backend::pack_keys>,
                        emulate<&Backend::hinge>,
                        emulate<&Backend::pool_forward>,
                        emulate<&Backend::pool_backward>,
                        emulate<&Backend::upsample_argmax>};

}  // namespace

PYBIND11_MODULE(emulated, module) {
  module.attr("backend") = pybind11::capsule(&kEmulated, "pyscene.Backend");
  module.def(
      "set_multiprocessors",
      [](int count) { return std::exchange(emulator::multiprocessors, count); },
      "Returns the count before.");
  module.def(
      "take_atomic_total", [] { return std::exchange(emulator::added_atomically, 0); },
      "The sum of every atomicAdd since the last call.");
}
