#include <gtest/gtest.h>

#include "decode/timeline/inputs.h"
#include "frontends/trace/repeats.h"
#include "job/ops/kernel_names.h"
#include "job/ops/models/models.h"
#include "machine/hardware/catalogue.h"

namespace ridgeline {
namespace {

Work model(std::string_view name, const InputsText& text) {
  std::string packed;
  pack_inputs(text, packed);
  return model_op({name, unpack_inputs(packed), Dtype::kFp32});
}

TEST(OpModels, GemmWithBias) {
  const Work work =
      model("addmm", {"[[30], [10, 20], [20, 30]]", R"(["c10::Half", "c10::Half", "c10::Half"])"});
  EXPECT_EQ(work.flop, 2 * 10 * 20 * 30);
  EXPECT_EQ(work.bytes(), 2 * (30 + 200 + 600 + 300));
}

TEST(OpModels, GroupedStridedConvolution) {
  const Work work = model("cudnn_convolution", {"[[2, 8, 16, 16], [12, 4, 3, 3], [], [], [], []]",
                                                R"(["float", "float"])", "",
                                                R"(["", "", "[1, 1]", "[2, 2]", "[1, 1]", "2"])"});
  EXPECT_EQ(work.flop, 2 * (2 * 12 * 8 * 8) * (4 * 3 * 3));
  EXPECT_EQ(work.writes.at(0).elements, 2 * 12 * 8 * 8);
}

TEST(OpModels, ConvolutionBackwardDoesOnlyTheGradientsAskedFor) {
  const auto flop = [](std::string_view mask) {
    const std::string values =
        R"(["","","","","","","","False","","1",")" + std::string(mask) + "\"]";
    return model("convolution_backward",
                 {"[[1,4,8,8],[1,3,8,8],[4,3,3,3],[],[],[],[],[],[],[],[]]", "", "", values})
        .flop;
  };
  EXPECT_EQ(flop("[False, True, False]"), 2 * 4 * 64 * 27);
  EXPECT_EQ(flop("[True, True, False]"), 4 * 4 * 64 * 27);
}

TEST(OpModels, CausalAttentionSkipsTheUpperTriangleInEitherLayout) {
  const double expected = 4.0 * 2 * 4 * (128 * 129) / 2 * 64;
  EXPECT_EQ(model("_flash_attention_forward",
                  {"[[2,128,4,64],[2,128,4,64],[2,128,4,64],[],[],[],[],[],[]]", "", "",
                   R"(["","","","","","128","128","0.","True"])"})
                .flop,
            expected);
  EXPECT_EQ(
      model("_scaled_dot_product_flash_attention",
            {"[[2,4,128,64],[2,4,128,64],[2,4,128,64],[],[]]", "", "", R"(["","","","0.","True"])"})
          .flop,
      expected);
}

TEST(OpModels, AnExpandedOperandIsReadOnceAndTheResultIsPromoted) {
  const Work work =
      model("add", {"[[100, 8], [100, 8], []]", R"(["c10::BFloat16", "float", "Scalar"])",
                    "[[8, 1], [0, 1], []]"});
  EXPECT_EQ(work.bytes(), 800 * 2 + 8 * 4 + 800 * 4);
}

TEST(OpModels, ALookupReadsOnlyItsRows) {
  const Work work = model(
      "index_select",
      {"[[50000, 64], [], [10]]", R"(["float", "Scalar", "long int"])", "", R"(["", "0", ""])"});
  EXPECT_EQ(work.bytes(), 2 * 640 * 4 + 80);
}

TEST(OpModels, ASeedOffsetIsNotOneOfInductorsLoops) {
  const Work work =
      model("triton_per_fused_embedding_0", {"[[50000, 64], [10, 64], [], [], []]",
                                             R"(["float", "float", "Scalar", "Scalar", "Scalar"])",
                                             "", R"(["", "", "24", "10", "64"])"});
  EXPECT_EQ(work.bytes(), 2 * 640 * 4);
}

TEST(OpModels, UnknownOpsAndAbsurdShapesHaveNoModel) {
  EXPECT_FALSE(model("my::custom", {"[[4, 4]]"}).is_modelled());
  EXPECT_FALSE(model("mm", {"[[4000000000, 4000000000], [4000000000, 9]]"}).is_modelled());
  EXPECT_FALSE(model("mm", {"[[], []]"}).is_modelled());
}

TEST(KernelNames, AreShortened) {
  EXPECT_EQ(short_kernel_name("void at::native::vectorized_elementwise_kernel<4, at::native::"
                              "CUDAFunctor_add<float>, std::array<char*, 3ul> >(int)"),
            "vectorized_elementwise_kernel<CUDAFunctor_add>");
  EXPECT_EQ(short_kernel_name("void cutlass::Kernel2<cutlass_80_simt_sgemm_nn>(Params)"),
            "cutlass_80_simt_sgemm_nn");
  EXPECT_EQ(short_kernel_name("void (anonymous namespace)::softmax_warp<float, 9>(float*)"),
            "softmax_warp");
  EXPECT_EQ(short_kernel_name("void ck_tile::kentry<ck_tile::gfx950_t, 2, ck_tile::FmhaFwd<4>>()"),
            "FmhaFwd");
  EXPECT_EQ(short_kernel_name("_ZN2ck6my_addEPf"), "my_add");
}

TEST(KernelNames, TellTensorCoresFromTheRest) {
  EXPECT_EQ(kernel_traits("sm80_xmma_gemm_f32f32_f32f32_f32_nn_n_ffma").uses_tensor_cores, false);
  EXPECT_EQ(kernel_traits("sm90_xmma_gemm_f32f32_tf32f32_f32_tn_n").uses_tensor_cores, true);
  EXPECT_EQ(kernel_traits("volta_sgemm_128x64_nn").uses_tensor_cores, false);
  EXPECT_EQ(kernel_traits("my_gemm").uses_tensor_cores, std::nullopt);
}

std::vector<size_t> repeats_in(std::string_view letters) {
  return find_repeats(std::vector<uint32_t>(letters.begin(), letters.end()));
}

TEST(Repeats, FindsStepsAndNotTheLayersInsideThem) {
  EXPECT_EQ(repeats_in("eababheababheababh"), (std::vector<size_t>{0, 6, 12}));
  EXPECT_EQ(repeats_in("wwabbcabbcabbc"), (std::vector<size_t>{2, 6, 10}));
  EXPECT_TRUE(repeats_in("eabababababababh").empty());
}

TEST(Catalogue, MatchesUnlistedNamesOnlyWhenTheChipAgrees) {
  const auto matched = [](const char* name, int sms, double gib) {
    return match_gpu({0, name, sms, 0, gib * (1 << 30)}).value_or(Gpu{"none"}).name;
  };
  EXPECT_EQ(matched("NVIDIA A100-PG509-200", 108, 39.5), "A100-SXM-40");
  EXPECT_EQ(matched("Tesla V100-PCIE-16GB", 80, 15.8), "V100-PCIE");
  EXPECT_EQ(matched("", 304, 191.9), "MI300X");
  EXPECT_EQ(matched("NVIDIA H100 80GB HBM3 MIG 1g.10gb", 16, 9.7), "none");
  EXPECT_EQ(matched("NVIDIA A10", 80, 22), "none");
  EXPECT_EQ(matched("NVIDIA H200 NVL", 132, 140), "H200-NVL");
  EXPECT_EQ(matched("AMD Radeon Graphics", 304, 256), "MI325X");
}

TEST(Catalogue, AMatchHasTheDevicesMemoryAndANoteUnlessItIsByName) {
  const Device smaller{0, "Tesla V100-PCIE-16GB", 80, 0, 15.8 * (1 << 30)};
  const Gpu gpu = *match_gpu(smaller);
  EXPECT_DOUBLE_EQ(gpu.memory_gb - gpu.reserved_gb, 15.8);
  EXPECT_NE(match_warnings(smaller, gpu).at(0).message.find("taken for V100-PCIE"),
            std::string::npos);
  EXPECT_TRUE(match_warnings({0, "Tesla V100-PCIE-32GB"}, gpu).empty());
}

TEST(Catalogue, ABareModelMeansItsUsualForm) {
  EXPECT_EQ(find_gpu("h100").name, "H100-SXM");
  EXPECT_EQ(find_gpu("A100").name, "A100-SXM-80");
  EXPECT_EQ(find_gpu("h100 pcie").name, "H100-PCIE");
}

}  // namespace
}  // namespace ridgeline
