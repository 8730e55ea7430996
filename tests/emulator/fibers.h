// Runs a CUDA block on the CPU, with a fiber for each thread.
//
// The schedule is as unkind as a GPU's may be. A thread runs until it has to wait, a warp runs on
// alone until it needs the block, and who goes first changes every time. So a missing barrier gives
// a wrong result, and a barrier that some threads miss is reported.
#pragma once

#include <ucontext.h>

#include <csetjmp>
#include <cstdint>
#include <exception>
#include <functional>
#include <memory>
#include <random>
#include <stdexcept>
#include <utility>
#include <vector>

namespace emulator {

constexpr int kLanes = 32, kMostThreads = 1024;

class Block {
 public:
  std::minstd_rand random;

  int thread() const { return thread_; }

  // `threads` is a power of two, from a warp up.
  void run(int threads, std::function<void()> body) {
    body_ = std::move(body);
    threads_ = unfinished_ = threads;
    block_ = {};
    warps_.assign(threads / kLanes, {});
    ready_.clear();
    for (int i = 0; i < threads; ++i) prepare(fibers_[i]);
    wake(0, threads);
    if (!_setjmp(caller_)) switch_to_next();
    if (failure_) std::rethrow_exception(std::exchange(failure_, nullptr));
    if (unfinished_) throw std::logic_error("threads wait at a barrier that others never reach");
  }

  // Ends the launch, from any thread.
  template <typename Error = std::logic_error>
  [[noreturn]] void fail(const char* message) {
    failure_ = std::make_exception_ptr(Error(message));
    _longjmp(caller_, 1);
  }

  void meet_block(int line) {
    if (arrive(block_, line) == threads_) block_.arrived = 0, wake(0, threads_);
    pause();
  }

  // When the whole warp has come, one lane calls instruction with every lane's operands.
  template <typename Operands, typename Instruction>
  void meet_warp(int line, Operands& operands, Instruction instruction) {
    Meeting& warp = warps_[thread_ / kLanes];
    warp.operands[thread_ % kLanes] = &operands;
    if (arrive(warp, line) == kLanes) {
      instruction(
          [&](int lane) -> Operands& { return *static_cast<Operands*>(warp.operands[lane]); });
      warp.arrived = 0;
      wake(thread_ / kLanes * kLanes, kLanes);
    }
    pause();
  }

 private:
  static constexpr size_t kStackBytes = 64 << 10;

  struct Fiber {
    std::unique_ptr<char[]> stack;
    jmp_buf start, paused;
    bool started;
  };
  struct Meeting {
    int arrived, line;
    void* operands[kLanes];
  };

  int arrive(Meeting& meeting, int line) {
    if (meeting.arrived > 0 && meeting.line != line) fail("threads wait at different barriers");
    meeting.line = line;
    return ++meeting.arrived;
  }

  void wake(int first, int count) {
    const int shuffle = random() % count;
    for (int i = 0; i < count; ++i) ready_.push_back(first + (i ^ shuffle));
  }

  void pause() {
    if (!_setjmp(fibers_[thread_].paused)) switch_to_next();
  }

  [[noreturn]] void switch_to_next() {
    if (ready_.empty()) _longjmp(caller_, 1);
    Fiber& fiber = fibers_[thread_ = ready_.back()];
    ready_.pop_back();
    _longjmp(std::exchange(fiber.started, true) ? fiber.paused : fiber.start, 1);
  }

  // A context is made only to get onto a new stack, as switching to one costs a system call.
  void prepare(Fiber& fiber) {
    fiber.started = false;
    if (fiber.stack) return;
    // Stacks a power of two apart would all fall in one cache set.
    const size_t bytes = kStackBytes + 64 * (&fiber - fibers_);
    fiber.stack.reset(new char[bytes]);
    ucontext_t context;
    getcontext(&context);
    context.uc_stack = {.ss_sp = fiber.stack.get(), .ss_size = bytes};
    makecontext(&context, enter, 0);
    thread_ = &fiber - fibers_;
    if (!_setjmp(caller_)) setcontext(&context);
  }

  static void enter();

  Fiber fibers_[kMostThreads];
  jmp_buf caller_;
  std::function<void()> body_;
  std::exception_ptr failure_;
  std::vector<int> ready_;
  std::vector<Meeting> warps_;
  Meeting block_;
  int thread_, threads_, unfinished_;
};

inline Block block;

inline void Block::enter() {
  if (!_setjmp(block.fibers_[block.thread_].start)) _longjmp(block.caller_, 1);
  block.body_();
  --block.unfinished_;
  block.switch_to_next();
}

}  // namespace emulator
