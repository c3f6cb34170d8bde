#include <gtest/gtest.h>

#include "base/io/output_check.h"
#include "base/io/output_file.h"
#include "base/io/scratch.h"
#include "capture/record/probe.h"
#include "ridgeline/error.h"
#include "ridgeline/whatif.h"
#include "ui/api/fleet.h"

namespace ridgeline {
namespace {

TEST(Output, ARecordingReplacesOnlyARecording) {
  const std::string fixtures = RIDGELINE_ROOT "tests/fixtures/";
  EXPECT_TRUE(is_file_of_kind(fixtures + "recording-format-1.json.gz", OutputKind::kRecording));
  EXPECT_THROW(check_output(fixtures + "encoder-eager.json.zst", OutputKind::kRecording), Error);
}

TEST(Output, AProbeReplacesItsOwnDescription) {
  const Scratch scratch;
  const std::string path = scratch.folder("probe") + "/gpu0.toml";
  write_file(path, to_toml(gpus()[0], {}));
  EXPECT_NO_THROW(check_output(path, OutputKind::kProbedGpu));
  EXPECT_THROW(check_output(path, OutputKind::kPage), Error);
}

TEST(Output, APredictionIsNoRankAmongDigests) {
  const Scratch scratch;
  const std::string trace = RIDGELINE_ROOT "examples/mlp-sync.json.zst";
  const std::string predicted = scratch.folder("ranks") + "/predicted.json";
  whatif({trace}, {.trace_out = predicted});
  const Report joint =
      report_digests({digest_file(predicted, false, {}), digest_file(trace, false, {})}, {});
  EXPECT_EQ(joint.ranks.size(), 1U);
  EXPECT_EQ(joint.path, trace);
  EXPECT_EQ(joint.warnings.at(0).id, "skipped-file");
}

}  // namespace
}  // namespace ridgeline
