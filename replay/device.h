// What the engine needs from a device. The CPU has all of it, so the logic is tested there.
#pragma once

#include <c10/core/Storage.h>
#include <c10/util/FunctionRef.h>

#include <functional>
#include <memory>
#include <mutex>
#include <optional>
#include <span>

namespace ridgeline::replay {

/// Of the device's default generator, which counts its draws.
struct RandomState {
  uint64_t seed = 0;
  uint64_t offset = 0;

  bool operator==(const RandomState&) const = default;
};

/// The two addresses are equal modulo kAlignmentBytes.
struct Copy {
  const char* from;
  char* to;
  int64_t bytes;
};

/// Does its work again, on the same addresses.
using Graph = std::function<void()>;

class Device {
 public:
  explicit Device(c10::Device id) : id_(id) {}
  virtual ~Device() = default;

  c10::Device id() const { return id_; }

  virtual bool is_on_default_stream() const = 0;
  /// `capture` and `copy` are called only inside this.
  virtual void on_default_stream(c10::function_ref<void()> work) = 0;

  /// Does none of the work. Empty if it cannot be captured.
  virtual Graph capture(const std::function<void()>& work, bool has_draws) = 0;
  virtual void copy(std::span<const Copy> copies) = 0;

  /// These are never called on the CPU, and act on the default stream.
  /// From the host's memory, with any alignment. It has been read when this returns.
  virtual void upload(const Copy& /*copy*/) {}
  virtual void wait() {}
  virtual void mark() {}
  virtual void wait_for_mark() {}

  /// Nothing if the generator does not count its draws. Then random ops run eagerly.
  virtual std::optional<RandomState> random_state() const { return std::nullopt; }
  virtual void set_random_state(const RandomState& /*state*/) {}
  virtual std::mutex* generator_mutex() { return nullptr; }

 private:
  c10::Device id_;
};

/// A build of the engine serves one type of device, by cpu_device.cpp or cuda_device.cpp.
/// Only `open` may initialise it.
namespace backend {

extern const c10::DeviceType kType;

c10::Allocator& allocator();
c10::DeviceIndex current_index();
/// Of the current device.
bool is_on_default_stream();
std::unique_ptr<Device> open(c10::Device id);
/// On the current device, with memory of its own, so that its results may stay there. Does none of
/// the work. Empty if that cannot be captured.
Graph capture_apart(const std::function<void()>& work);
/// Lays the tripwires that only this type of device has.
void lay_tripwires();

}  // namespace backend
}  // namespace ridgeline::replay
