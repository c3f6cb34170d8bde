#include "capture/record/probe.h"

#include <gtest/gtest.h>

#include "machine/hardware/description.h"

namespace ridgeline {
namespace {

ProbeReadings h100_with(double hbm_gb_s) {
  return {"NVIDIA H100 80GB HBM3",
          "9.0",
          {{"sms", 132},
           {"memory_gb", 79.2},
           {"hbm_read_gb_s", hbm_gb_s},
           {"fp16_tensor_burst_tflops", 900}}};
}

TEST(Probe, FlagsOnlyAGpuThatFallsShortOfItsKind) {
  EXPECT_TRUE(describe_probed(h100_with(3100)).shortfalls.empty());
  const ProbedGpu slow = describe_probed(h100_with(1676));
  ASSERT_EQ(slow.shortfalls.size(), 1U);
  EXPECT_NE(slow.shortfalls[0].find("only 50%"), std::string::npos);
}

TEST(Probe, WritesADescriptionThatReadsBack) {
  const ProbeReadings readings = h100_with(3100);
  const Gpu gpu = gpu_from(
      parse_toml_table(to_toml(describe_probed(readings).gpu, readings), "probe"), "probe");
  EXPECT_EQ(gpu.memory_gb_s, 3100);
  EXPECT_EQ(gpu.fp16_tflops, 900);
  EXPECT_EQ(gpu.tdp_w, 700);  // what was not measured comes from its kind
}

}  // namespace
}  // namespace ridgeline
