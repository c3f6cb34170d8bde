// Stands in for a CUDA program and its driver: `cuda_job STEPS [kill]`.

#include <dlfcn.h>

#include <chrono>
#include <csignal>
#include <cstdio>
#include <string>
#include <thread>

#include "base/environment.h"

extern "C" bool fake_step(uint64_t now_ns, uint32_t step);

int main(int argc, char** argv) {
  void* injected = dlopen(ridgeline::environment("CUDA_INJECTION64_PATH").c_str(), RTLD_NOW);
  if (injected == nullptr ||
      reinterpret_cast<int (*)()>(dlsym(injected, "InitializeInjection"))() != 1)
    return 9;
  bool is_attached = true;
  for (uint32_t step = 0; step < std::strtoul(argv[1], nullptr, 10); ++step) {
    const std::chrono::nanoseconds now = std::chrono::system_clock::now().time_since_epoch();
    is_attached = fake_step(static_cast<uint64_t>(now.count()), step);
    std::this_thread::sleep_for(std::chrono::milliseconds(2));
  }
  if (argc > 2) std::raise(SIGKILL);
  std::puts(is_attached ? "attached" : "detached");
}
