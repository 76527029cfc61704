// CUDA threads as fibers on one CPU thread. A fiber runs until it meets a barrier; warps take turns in a seeded
// random order, so a missing barrier shows. Clusters run one after another.
#pragma once
#include <setjmp.h>
#include <ucontext.h>

#include <algorithm>
#include <cstdlib>
#include <cstring>
#include <functional>
#include <random>
#include <utility>
#include <vector>

struct uint3 {
  unsigned x, y, z;
};
static uint3 threadIdx, blockIdx, blockDim, gridDim;

namespace emulator {

static bool progress;  // Whether a fiber has reached a barrier or ended. If none can, the kernel is deadlocked.
static void yield();

struct Barrier {
  unsigned members = 0, arrived = 0, phase = 0;
  void settle() {
    progress = true;
    if (arrived && arrived == members) {
      arrived = 0;
      ++phase;
    }
  }
  unsigned arrive() {
    const unsigned mine = phase;
    ++arrived;
    settle();
    return mine;
  }
  void wait(unsigned mine) {
    while (phase == mine) yield();
  }
  void leave() {
    --members;
    settle();
  }
};

struct Warp : Barrier {
  unsigned long long posted[2][32] = {};  // by phase: a fast lane may post again before a slow one has read
};

struct Block : Barrier {
  unsigned index, votes[3] = {};
  char* shared;
  std::vector<Warp> warps;
};

struct Fiber {
  jmp_buf place;
  Block* block;
  Warp* warp;
  unsigned thread, cluster_phase;
  bool started, ended;
};

static Fiber* self;
static Barrier cluster;
static std::vector<Block> blocks;
static jmp_buf scheduler;
static std::function<void()> kernel;

static void yield() {
  if (!_setjmp(self->place)) _longjmp(scheduler, 1);
}

static void fiber_main() {
  kernel();
  self->ended = true;
  self->warp->leave();
  self->block->leave();
  cluster.leave();
  _longjmp(scheduler, 1);
}

// Run a fiber until it waits or ends. Only its start uses ucontext, because each switch there costs a system call.
static __attribute__((noinline)) void resume(Fiber& fiber, size_t number) {
  constexpr size_t STACK = 64 << 10;
  static std::vector<char*> stacks;
  self = &fiber;
  threadIdx = {fiber.thread, 0, 0};
  blockIdx = {fiber.block->index, 0, 0};
  if (_setjmp(scheduler)) return;
  if (fiber.started) _longjmp(fiber.place, 1);
  fiber.started = true;
  while (stacks.size() <= number) stacks.push_back((char*)malloc(STACK));
  static ucontext_t context;
  getcontext(&context);
  context.uc_stack = {.ss_sp = stacks[number], .ss_flags = 0, .ss_size = STACK};
  makecontext(&context, fiber_main, 0);
  setcontext(&context);
}

enum Outcome { ENDED, DEADLOCK, SHARED_OVERRUN };

// Give the warp whose first fiber is `first` some rounds, in each of which every lane runs until it waits. The number
// of rounds and the order of the lanes vary, so that a kernel cannot rely on either. Returns whether any lane moved.
static bool run_warp(std::vector<Fiber>& fibers, unsigned first, std::mt19937& random) {
  constexpr unsigned MAX_ROUNDS = 16;
  const unsigned rounds = 1 + random() % MAX_ROUNDS;
  const bool is_reversed = random() % 2;
  for (unsigned round = 0; round < rounds; ++round) {
    progress = false;
    for (unsigned lane = 0; lane < 32; ++lane) {
      const unsigned number = first + (is_reversed ? 31 - lane : lane);
      if (!fibers[number].ended) resume(fibers[number], number);
    }
    if (!progress) return round > 0;
  }
  return true;
}

static Outcome run_cluster(unsigned first, unsigned size, unsigned threads, unsigned shared_bytes) {
  constexpr unsigned GUARD = 4096;  // bytes after each block's shared memory, which must still be JUNK at the end
  constexpr char JUNK = 0x5a;
  static std::mt19937 random(0);
  const unsigned pitch = (shared_bytes + GUARD + 15) / 16 * 16;
  std::vector<char> shared(size * pitch, JUNK);
  std::vector<Fiber> fibers(size * threads);
  std::vector<unsigned> turns;
  blocks.assign(size, {});
  cluster = {size * threads};
  for (unsigned b = 0; b < size; ++b) {
    Block& block = blocks[b];
    block.members = threads;
    block.index = first + b;
    block.shared = &shared[b * pitch];
    block.warps.resize(threads / 32);
    for (unsigned t = 0; t < threads; ++t) {
      Fiber& fiber = fibers[b * threads + t];
      fiber.block = &block;
      fiber.warp = &block.warps[t / 32];
      fiber.thread = t;
      ++fiber.warp->members;
      if (t % 32 == 0) turns.push_back(b * threads + t);
    }
  }
  while (cluster.members) {
    bool any_progress = false;
    std::shuffle(turns.begin(), turns.end(), random);
    for (const unsigned warp : turns) any_progress |= run_warp(fibers, warp, random);
    if (!any_progress) return DEADLOCK;
  }
  for (const Block& block : blocks)
    if (std::count(block.shared + shared_bytes, block.shared + pitch, JUNK) != pitch - shared_bytes)
      return SHARED_OVERRUN;
  return ENDED;
}

template <typename... Parameters>
int launch(void (*entry)(Parameters...), void** arguments, unsigned grid, unsigned threads, unsigned shared_bytes,
           unsigned cluster_size) {
  kernel = [&] {
    [&]<size_t... I>(std::index_sequence<I...>) {
      entry(*(Parameters*)arguments[I]...);
    }(std::index_sequence_for<Parameters...>{});
  };
  gridDim = {grid, 1, 1};
  blockDim = {threads, 1, 1};
  for (unsigned first = 0; first < grid; first += cluster_size)
    if (const Outcome outcome = run_cluster(first, cluster_size, threads, shared_bytes)) return outcome;
  return ENDED;
}

}  // namespace emulator
