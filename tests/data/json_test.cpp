#include "data/json.h"

#include "tests/support/errors.h"
#include "tests/support/scratch_folder.h"

namespace plait::testing {
namespace {

auto parsing(const std::string& text) {
  return [text] { parse_json(text, "a.json"); };
}

TEST(Json, BuildsNestedValues) {
  const std::string text = R"({"a":[1,-2,[],{"b":null}],"c":{"d":"é","e":0.5},"f":true})";
  EXPECT_EQ(parse_json(text, "a.json").dump(), text);
}

TEST(Json, ReadsAFileWithAByteOrderMarkAndCrlf) {
  const ScratchFolder folder;
  EXPECT_EQ(read_json(folder.write("a.json", "\xef\xbb\xbf[\r\n1\r\n]\r\n")).dump(), "[1]");
}

TEST(Json, PythonsNonFiniteNumbersBecomeNull) {
  EXPECT_EQ(parse_json(R"([NaN, "\"NaN", -Infinity, Infinity])", "a.json").dump(),
            R"([null,"\"NaN",null,null])");
}

TEST(Json, AFaultIsGivenWithItsLineAndColumn) {
  EXPECT_THAT(parsing("{\n  \"a\": 1,\n  ]"), refuses("a.json:3:3:", "valid JSON"));
  EXPECT_THAT(parsing("{\"a\": \"b"), refuses("a.json:1:8:", "cut short"));
  EXPECT_THAT(parsing(""), refuses("a.json:1:1:"));
  EXPECT_THAT(parsing("[1e999]"), refuses("a.json:1:", "overflow"));
  EXPECT_THAT(parsing(std::string("{}\0{}", 5)), refuses("a.json:1:3:", "zero byte"));
  EXPECT_THAT(parsing("{\"a\": 1,\n\"a\": 2}"), refuses("a.json:2:", "\"a\"", "twice"));
}

TEST(Json, RefusesWhatPassesALimit) {
  EXPECT_NO_THROW(parsing(std::string(64, '[') + std::string(64, ']'))());
  EXPECT_THAT(parsing(std::string(1'000'000, '[')), refuses("a.json:1:65:", "64 levels"));
  std::string many = "[";
  for (Index i = 0; i < max_json_values; ++i) many += "0,";
  EXPECT_THAT(parsing(many + "0]"), refuses("values", "limit"));
}

}  // namespace
}  // namespace plait::testing
