// A program that uses a compiled model's class, rightly and wrongly, and counts allocations.
#include <cstdio>

#include "model.h"

static long allocations = 0;

extern "C" void* __libc_malloc(std::size_t);
extern "C" void* malloc(std::size_t bytes) {
  ++allocations;
  return __libc_malloc(bytes);
}

static void print_error(const std::function<void()>& attempt) {
  try {
    attempt();
  } catch (const lowerpy::Error& error) {
    std::puts(error.what());
  }
}

int main(int, char** argv) {
  const std::vector<float> image(8 * 8 * 4, 0.5f), first{1, 2, 3, 4};
  const int integers[4] = {};
  const long at_start = allocations;
  Model model(argv[1]);
  const char* constructing = allocations > at_start ? "some" : "none";
  print_error([&] { model.output<float>("next"); });
  print_error([&] { model.set_input("picture", image.data(), image.size()); });
  print_error([&] { model.set_input("state", integers, 4); });

  const long before = allocations;
  const float* state = first.data();
  for (int step = 0; step < 3; ++step) {
    model.set_input("image", image.data(), image.size());
    model.set_input("state", state, 4);
    model.run();
    state = model.output<float>("next");
  }
  const long running = allocations - before;
  std::printf("next: %g %g %g %g\n", state[0], state[1], state[2], state[3]);
  std::printf("allocations: %s to construct, %ld to run\n", constructing, running);
  print_error([&] { model.run(); });
}
