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

  // Design levers, which examples/hardware explains. 0 or empty is as in today's GPUs.
  double int4_tops = 0;
  std::string sparsity;
  std::string l2_policy;
  double prefetch_mib = 0;
  double compression_ratio = 0;
  double coherent_gb_s = 0;
  double gating_fraction = 0;
  std::string cooling;
  double link_pj_bit = 0;
  double analog_tops = 0;
  double analog_mib = 0;
  double analog_pj_op = 0;
  double event_tops = 0;
  double event_density = 0;
  double event_pj_op = 0;

  // At the top clock: at rest, with any kernel running, and for each unit at its peak. 0 is the
  // share of `tdp_w` that is usual for the generation.
  double idle_w = 0;
  double busy_w = 0;
  double tensor_w = 0;
  double vector_w = 0;
  double memory_w = 0;
  double cooled_w = 0;  // that its heat sink was built for
  std::string base;     // the catalogue's GPU that it was derived from, whose watts it scales

  // Of `memory_gb`, what a program cannot have: check bits, or the gap between GB and GiB.
  double reserved_gb = 0;
  double linked_gpus = 0;  // that its link joins; 0 is the usual 8
};

/// The built-in catalogue.
const std::vector<Gpu>& gpus();

}  // namespace ridgeline
