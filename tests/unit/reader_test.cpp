#include <gtest/gtest.h>
#include <rapidcheck.h>
#include <rapidcheck/gtest.h>
#include <simdjson.h>
#include <unistd.h>

#include <cmath>
#include <fstream>
#include <sstream>

#include "base/io/byte_source.h"
#include "base/io/json_cursor.h"
#include "base/sorting.h"
#include "decode/kineto/fields.h"
#include "decode/load.h"
#include "ridgeline/error.h"

namespace ridgeline {
namespace {

const std::string kExample = RIDGELINE_ROOT "examples/mlp-sync.json.zst";

const std::string& example_text() {
  static const std::string text(ByteSource(kExample).peek(size_t{64} << 20));
  return text;
}

/// Everything that a read gives, as text, or its error.
std::string read_and_dump(const std::string& text, const ReadSettings& settings) {
  const std::string path = testing::TempDir() + "ridgeline-" + std::to_string(getpid());
  std::ofstream(path, std::ios::binary) << text;
  std::ostringstream out;
  try {
    const Timeline timeline = load_timeline(path, settings);
    for (const HostEvent& e : timeline.host) {
      out << timeline.names[e.name] << timeline.inputs[e.inputs] << e.start_ns << ' ' << e.end_ns
          << ' ' << e.thread << ' ' << e.parent << '\n';
    }
    for (const GpuEvent& e : timeline.gpu) {
      out << timeline.names[e.name] << e.start_ns << ' ' << e.stream << ' ' << e.launch << '\n';
    }
    for (size_t i = 0; i < kDefectCount; ++i) {
      const Defects::Tally& tally = timeline.defects[static_cast<Defect>(i)];
      out << tally.count << '@' << tally.first_byte.value_or(0) << ' ';
    }
    out << timeline.origin_ns << ' ' << timeline.devices.size();
  } catch (const Error& error) {
    out << error.what();
  }
  unlink(path.c_str());
  return out.str();
}

std::string padded(std::string text) { return text.append(scan::kPadding, '\0'); }

TEST(Reader, AgreesWithSimdjsonOnARealTrace) {
  simdjson::dom::parser parser;
  std::multiset<std::pair<std::string, int64_t>> expected;
  for (const simdjson::dom::element event : parser.parse(example_text())["traceEvents"]) {
    std::string_view category;
    if (event["cat"].get(category) != simdjson::SUCCESS) continue;
    if (category != "kernel" && category != "python_function") continue;
    expected.emplace(std::string_view(event["name"]), std::llround(double(event["dur"]) * 1e3));
  }
  const Timeline timeline = load_timeline(kExample);
  std::multiset<std::pair<std::string, int64_t>> read;
  for (const GpuEvent& e : timeline.gpu) {
    if (e.kind == GpuKind::kKernel) read.emplace(timeline.names[e.name], e.end_ns - e.start_ns);
  }
  for (const HostEvent& e : timeline.host) {
    if (e.kind == HostKind::kFrame) read.emplace(timeline.names[e.name], e.end_ns - e.start_ns);
  }
  EXPECT_GT(expected.size(), 1000U);
  EXPECT_TRUE(read == expected);
}

TEST(Reader, ThreadsAndChunksDoNotChangeARealTrace) {
  const std::string whole = read_and_dump(example_text(), {1, size_t{64} << 20});
  EXPECT_GT(whole.size(), 100'000U);
  EXPECT_TRUE(read_and_dump(example_text(), {4, 1000}) == whole);
  EXPECT_TRUE(read_and_dump(example_text(), {2, 77'777}) == whole);
}

TEST(Reader, KeepsARunProfileThatIsLongerThanAChunk) {
  const std::string path = RIDGELINE_ROOT "tests/fixtures/recording-format-1-account.json.zst";
  EXPECT_TRUE(load_timeline(path, {1, 1000}).run_profile);
}

RC_GTEST_PROP(Reader, ThreadsAndChunksDoNotChangeADamagedTrace, ()) {
  std::string text = R"({"deviceProperties": [{"id": 0}, {"id": 1}], "traceEvents": [)";
  for (int i = 1; i < 12; ++i) {
    const std::string ts = std::to_string(10 * i);
    text += R"({"ph": "X", "cat": "cpu_op", "name": "a}, {\"b\\", "ts": )" + ts +
            R"(, "dur": 2, "args": {"Input Dims": [[1, 2], []], "x": [{"a": 1}, {"ph": "X"}]}},)" +
            R"( {"ph": "X", "cat": "kernel", "name": "f("a", "b").g", "ts": )" + ts +
            ", \"dur\": 1},\n";
  }
  text += R"({}], "baseTimeNanoseconds": 5000})";
  const auto anywhere = [&] {
    return *rc::gen::resize(100, rc::gen::inRange<size_t>(0, text.size()));
  };
  for (int damage = *rc::gen::inRange(0, 6); damage > 0; --damage) {
    text[anywhere()] = *rc::gen::elementOf(std::string("\"\\{}[],: x\0", 11));
  }
  if (*rc::gen::arbitrary<bool>()) text.resize(anywhere());
  const ReadSettings cut{*rc::gen::inRange(1, 5), *rc::gen::inRange<size_t>(1, 400)};
  RC_ASSERT(read_and_dump(text, cut) == read_and_dump(text, {1, 1 << 20}));
}

RC_GTEST_PROP(Scan, VectorSearchFindsWhatThePlainOneDoes, ()) {
  const auto letters = rc::gen::elementOf(std::string("aaaaaaaaaaaa \"\\\xff"));
  const std::string text = padded(*rc::gen::container<std::string>(letters));
  RC_ASSERT((scan::find<'"', '\\'>(text.data()) == scan::find_portable<'"', '\\'>(text.data())));
}

RC_GTEST_PROP(Scan, ReadsDigitsAsTheLibraryDoes, ()) {
  const auto letters =
      rc::gen::elementOf(std::string("01234567890123456789012345678901234567890./:\xff"));
  const auto size = *rc::gen::resize(100, rc::gen::inRange<size_t>(1, 20));
  const std::string text = padded(*rc::gen::container<std::string>(size, letters));
  const auto likely = *rc::gen::resize(100, rc::gen::inRange<unsigned>(0, scan::kPadding));
  const bool is_whole = size <= 16 && std::strspn(text.data(), "0123456789") == size;
  RC_ASSERT(scan::whole_number({text.data(), size}) == (is_whole ? std::stoll(text) : -1));
  RC_ASSERT(static_cast<size_t>(scan::end_of_decimal(text.data(), likely) - text.data()) ==
            std::strspn(text.data(), "0123456789."));
}

RC_GTEST_PROP(Reader, WhatItHasLearntDoesNotChangeAnEvent, ()) {
  const auto value = rc::gen::element<std::string>(
      "7", "7", "1.5", "12 ", " 7", "-3", "1e5", "N/A", "", "null", R"("a")", R"("")", R"("a\"b")",
      R"("a"b")", "[1, 2]", R"({"stream": 4})", R"(7, "name": 8)", "7]");
  const auto outcome = [](kineto::FieldReader& reader, const std::string& event) {
    const std::string text = padded(event);
    JsonCursor json({text.data(), event.size()});
    const kineto::Fields& fields = reader.read(json);
    if (!json.good()) return std::to_string(static_cast<int>(json.status()));
    std::ostringstream out;
    out << fields.name << '|' << fields.ts << '|' << fields.stream << '|' << json.bare_values()
        << '|' << json.rest();
    return out.str();
  };
  kineto::FieldReader seasoned;
  for (int i = 0; i < 300; ++i) {
    std::string event = R"({"name": )" + *value + R"(, "ts": )" + *value + R"(, "args": )";
    event += (i % 4 == 0 ? *value : R"({"stream": )" + *value + "}") + "}, {";
    if (i % 7 == 0) event.resize(*rc::gen::resize(100, rc::gen::inRange<size_t>(1, event.size())));
    kineto::FieldReader fresh;
    RC_ASSERT(outcome(seasoned, event) == outcome(fresh, event));
  }
}

RC_GTEST_PROP(SortRuns, IsAStableSort, ()) {
  std::vector<std::pair<int, int>> list;
  for (int i = *rc::gen::resize(100, rc::gen::inRange(0, 300)); i > 0; --i)
    list.emplace_back(*rc::gen::inRange(0, 20), i);
  const auto before = [](auto& a, auto& b) { return a.first < b.first; };
  std::vector expected = list;
  std::stable_sort(expected.begin(), expected.end(), before);
  sort_runs(list, before);
  RC_ASSERT(list == expected);
}

TEST(JsonCursor, BracketsInStringsDoNotEndAnArray) {
  for (size_t shift = 0; shift < 40; ++shift) {
    for (const char* items : {R"("]", ["[[", 1])", R"("\"]", {"a": "}"})"}) {
      const std::string array = "[" + std::string(shift, ' ') + items + "]";
      const std::string text = padded(array + ", [2]");
      EXPECT_EQ(JsonCursor({text.data(), array.size() + 5}).value(), array);
    }
  }
}

TEST(ParseScaled, KeepsEveryDigit) {
  EXPECT_EQ(parse_scaled("1712195498123456.789", 3), 1712195498123456789);
  EXPECT_EQ(parse_scaled("1.712195498123457e+15", 3), 1712195498123457000);
  EXPECT_EQ(parse_scaled("0.30000000000000004", 3), 300);
  EXPECT_EQ(parse_scaled("0.2999999999", 3), 300);
  EXPECT_EQ(parse_scaled("5E-3", 3), 5);
  EXPECT_EQ(parse_scaled("1e-900", 3), 0);
  EXPECT_EQ(parse_scaled("-12.5", 3), -12500);
  EXPECT_EQ(parse_scaled("7.0"), 7);
}

TEST(ParseScaled, RefusesWhatIsNoNumberOrDoesNotFit) {
  for (const char* text : {"", "-", "NaN", "1.2.3", "1e", "0x10", "18446744073709551", "1e300"}) {
    EXPECT_EQ(parse_scaled(text, 3), std::nullopt) << text;
  }
}

TEST(Unescape, JoinsSurrogatesAndReplacesLoneOnes) {
  EXPECT_EQ(unescape(R"(\ud83d\ude00 \u00e9\n\ud83d)").text, "\U0001F600 \u00e9\n\uFFFD");
}

}  // namespace
}  // namespace ridgeline
