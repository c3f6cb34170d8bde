#pragma once

#include <string>
#include <vector>

namespace ridgeline {

/// A GPU's datasheet. Rates are dense peaks; 0 means that the GPU has no such unit.
struct Gpu {
  std::string name;
  std::string driver_name;
  std::string architecture;  // "9.0" for NVIDIA, "gfx942" for AMD
  double sms = 0;
  double boost_mhz = 0;
  double memory_gb = 0;
  double memory_gb_s = 0;
  double l2_mib = 0;
  double l3_mib = 0;
  double tdp_w = 0;
  double fp64_tflops = 0;
  double fp32_tflops = 0;
  double fp64_tensor_tflops = 0;
  double fp32_tensor_tflops = 0;
  double tf32_tflops = 0;
  double fp16_tflops = 0;
  double fp8_tflops = 0;
  double int8_tops = 0;
  double fp4_tflops = 0;
  std::string link;
  double link_gb_s = 0;  // one way
};

/// The built-in catalogue.
const std::vector<Gpu>& gpus();

}  // namespace ridgeline
