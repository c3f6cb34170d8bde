#include "search/tune/secrets.h"

#include <gtest/gtest.h>

#include "base/text.h"
#include "ui/render/tuning.h"

namespace ridgeline {
namespace {

using CommandLine = std::vector<std::string>;

TEST(Secrets, AreHiddenInEachWayOfGivingThem) {
  const std::vector<std::pair<CommandLine, std::string>> cases{
      {{"--hf-token", "a b"}, "--hf-token REDACTED"},
      {{"--db_password=p&w;d"}, "--db_password=REDACTED"},
      {{"-apiKey", "123"}, "-apiKey REDACTED"},
      {{"env", "AWS_SECRET_ACCESS_KEY=a/b+c"}, "env AWS_SECRET_ACCESS_KEY=REDACTED"},
      {{"+logger.wandb.api_key=abc"}, "+logger.wandb.api_key=REDACTED"},
      {{"postgres://me:p/w@db.invalid/runs"}, "postgres://me:REDACTED@db.invalid/runs"},
      {{"--data=https://a.invalid/x?sig=abc&n=1"}, "--data=https://a.invalid/x?sig=REDACTED&n=1"},
      {{"https://hooks.a.invalid/T1/B2"}, "https://hooks.a.invalid/REDACTED"},
      {{"-H", "Authorization: Bearer abc"}, "-H Authorization: Bearer REDACTED"},
      {{R"({"token": "a b", "lr": 1})"}, R"({"token": "REDACTED", "lr": 1})"},
      {{"-c", "TOKEN=abc run --secret 'a b' -n 1"},
       "-c TOKEN=REDACTED run --secret 'REDACTED' -n 1"},
      {{"hf_MADEUP1234", std::string(40, 'a'), "x7Kq2mZp9Rt4Vb8Nc3Lw"},
       "REDACTED REDACTED REDACTED"},
      {{"--token", "hunter2", "--note", "is-hunter2"}, "--token REDACTED --note is-REDACTED"},
  };
  for (const auto& [given, shown] : cases) EXPECT_EQ(join(Secrets(given).command(), " "), shown);
}

TEST(Secrets, LeaveAnOrdinaryCommandRunnable) {
  const CommandLine given{"python",
                          "train.py",
                          "--max-tokens",
                          "512",
                          "--tokenizer",
                          "gpt2",
                          "--eos-token",
                          "</s>",
                          "--key-file",
                          "a.pem",
                          "--use-auth-token",
                          "--model",
                          "meta-llama/Llama-3.1-8B-Instruct",
                          "--revision",
                          std::string(40, 'a'),
                          "--out=runs/2026-01-15_resnet50_lr0.1",
                          "hf_datasets_v2",
                          "--label-key=text",
                          "Qwen2VLForConditionalGeneration",
                          "https://a.invalid:80/x",
                          "--token",
                          "true"};
  EXPECT_EQ(Secrets(given).command(), given);
}

TEST(Secrets, AreHiddenInAJobsErrors) {
  const Secrets secrets(CommandLine{"--password", "hunter2"});
  EXPECT_EQ(secrets.hidden_in("OSError: hunter2 failed at https://me:abc@a.invalid"),
            "OSError: REDACTED failed at https://me:REDACTED@a.invalid");
}

TEST(Secrets, APageHasNoArgumentAtAll) {
  Tuning tuning{.command = {"python", "train.py", "-k", "opensesame"}, .best = 1};
  tuning.trials = {{.step_ms = 2}, {.apply = {"workers"}, .step_ms = 1}};
  EXPECT_FALSE(contains(to_html(tuning), "opensesame"));
  EXPECT_TRUE(contains(to_html(tuning), "ridgeline run --apply workers -- COMMAND..."));
}

TEST(ShellQuoted, EscapesWhatATerminalWouldNotShow) {
  EXPECT_EQ(shell_quoted("it's \u00E9"), "'it'\\''s \u00E9'");
  EXPECT_EQ(shell_quoted("a\nb'\\\x1B"
                         "7\xFF"),
            R"($'a\nb\'\\\0337\377')");
}

}  // namespace
}  // namespace ridgeline
