// The CPU as a device. Its graph runs the ops again, so it saves nothing and is there for tests.
#include <c10/core/CPUAllocator.h>

#include <cstring>

#include "device.h"

namespace ridgeline::replay {
namespace {

class CpuDevice final : public Device {
 public:
  using Device::Device;

  bool is_on_default_stream() const override { return true; }
  void on_default_stream(c10::function_ref<void()> work) override { work(); }
  Graph capture(const std::function<void()>& work, bool /*has_draws*/) override { return work; }

  void copy(std::span<const Copy> copies) override {
    for (const Copy& one : copies) std::memcpy(one.to, one.from, static_cast<size_t>(one.bytes));
  }
};

}  // namespace

const c10::DeviceType backend::kType = c10::kCPU;

c10::Allocator& backend::allocator() { return *c10::GetCPUAllocator(); }
c10::DeviceIndex backend::current_index() { return -1; }
bool backend::is_on_default_stream() { return true; }
std::unique_ptr<Device> backend::open(c10::Device id) { return std::make_unique<CpuDevice>(id); }
Graph backend::capture_apart(const std::function<void()>& /*work*/) { return {}; }
void backend::lay_tripwires() {}

}  // namespace ridgeline::replay
