#include "search/tune/secrets.h"

#include <gtest/gtest.h>

#include <array>

#include "base/text.h"

namespace ridgeline {
namespace {

constexpr std::array<const char*, 1> kNoVariables{nullptr};

TEST(Secrets, APlainWordIsHiddenHoweverItIsGiven) {
  const std::vector<std::vector<std::string>> commands{
      {"job", "-k", "opensesame"},
      {"job", "-kopensesame"},
      {"job", "opensesame"},
      {"job", "+logger.name=opensesame"},
      {"job", "--data=postgres://me:opensesame@db.invalid/runs"},
      {"job", "https://a.invalid/x?q=opensesame&n=1"},
      {"job", "-H", "Anything: Bearer opensesame"},
      {"job", R"({"a": "opensesame", "lr": 1})"},
      {"sh", "-c", "A=1 run -x 'opensesame'; exit"},
  };
  for (const std::vector<std::string>& command : commands) {
    EXPECT_EQ(Secrets(command, kNoVariables.data()).hidden_in("no access for opensesame."),
              "no access for REDACTED.")
        << join(command, " ");
  }
}

TEST(Secrets, SoIsEachValueOfTheEnvironment) {
  const std::array<const char*, 3> variables{"A=opensesame", "B=redis://:hunter2@db", nullptr};
  EXPECT_EQ(Secrets({}, variables.data()).hidden_in("opensesame, hunter2"), "REDACTED, REDACTED");
}

TEST(Secrets, FilesAndShortValuesStayReadable) {
  const std::string file = RIDGELINE_ROOT "README.md";
  const std::vector<std::string> command{"python", file, "--lr", "0.001", "--device=cuda"};
  const std::string text = "python: " + file + " on cuda at 0.001";
  EXPECT_EQ(Secrets(command, kNoVariables.data()).hidden_in(text), text);
}

TEST(ShellQuoted, EscapesWhatATerminalWouldNotShow) {
  EXPECT_EQ(shell_quoted("it's \u00E9"), "'it'\\''s \u00E9'");
  EXPECT_EQ(shell_quoted("a\nb'\\\x1B"
                         "7\xFF"),
            R"($'a\nb\'\\\0337\377')");
}

}  // namespace
}  // namespace ridgeline
