#include <algorithm>

#include "core/file.h"
#include "data/chat/values.h"
#include "data/jinja/budget.h"
#include "data/jinja/template.h"
#include "data/json.h"
#include "data/tokenizer/normalizer.h"
#include "data/words.h"
#include "tests/support/errors.h"
#include "tests/support/program.h"

namespace plait::testing {
namespace {

std::string render(const std::string& source, const jinja::Dict& variables = {}) {
  return jinja::Template(source, "a.jinja").render(variables);
}

auto rendering(const std::string& source) {
  return [=] { render(source); };
}

std::string repeated(std::string_view text, int times) {
  std::string out;
  while (times-- > 0) out += text;
  return out;
}

// make_chat_files.py wrote what jinja2 gives in Transformers, or null where it raises an error.
TEST(Jinja, RendersAsTransformersDoes) {
  const auto read = [](const std::string& name) {
    return read_text(source_path("tests/data/fixtures/chat/" + name), max_json_bytes);
  };
  const std::string snippet_file = read("jinja.txt");
  const std::string result_file = read("jinja.jsonl");
  ASSERT_EQ(std::ranges::count(snippet_file, '\n'), std::ranges::count(result_file, '\n') + 1);
  std::string_view snippets = snippet_file;
  const jinja::Value variables = ordered_json(take_line(snippets));
  for (std::string_view results = result_file; !results.empty();) {
    const std::string source = replaced(take_line(snippets), "¶", "\n");
    const jinja::Value expected = ordered_json(take_line(results));
    SCOPED_TRACE(source);
    if (expected.is(jinja::Kind::none)) {
      EXPECT_THAT([&] { render(source, variables.dict()); }, refuses("a.jinja:1: "));
    } else {
      EXPECT_NO_THROW(EXPECT_EQ(render(source, variables.dict()), expected.text()));
    }
  }
}

TEST(Jinja, LineEndsAreAllNewlines) { EXPECT_EQ(render("a\r\nb\rc\r\n"), "a\nb\nc"); }

TEST(Jinja, FaultsNameTheirLine) {
  EXPECT_THAT(rendering("\n\n{{ raise_exception('No ' ~ 'way') }}"),
              refuses("a.jinja:3: ", "No way"));
  EXPECT_THAT(rendering("{% macro f() %}\n{{ who.name }}{% endmacro %}\n{{ f() }}"),
              refuses("a.jinja:2: ", "\"who\""));
  EXPECT_THAT(rendering("{% for a in b %}\n{% endif %}"), refuses("a.jinja:2: ", "endif"));
  EXPECT_THAT(rendering("\n\xff"), refuses("a.jinja:2: ", "UTF-8"));
}

TEST(Jinja, WhatIsLackingIsRefusedByName) {
  for (const auto& [source, name] :
       {std::pair{"{% include '/etc/passwd' %}", "include"},
        {"{% import 'a' as b %}", "import"},
        {"{% call f() %}{% endcall %}", "call"},
        {"{% for a in [] recursive %}{% endfor %}", "recursive"},
        {"{% for a in [1] %}{{ loop.cycle(1) }}{% endfor %}", "cycle"},
        {"{{ [1] | random }}", "random"},
        {"{{ 'a' is upper }}", "upper"},
        {"{{ 'a'.zfill(3) }}", "zfill"},
        {"{{ '1' | int(base=2) }}", "base"},
        {"{{ '{:>3}'.format(1) }}", ":>3"},
        {"{{ '{0}'.format(**{'0': 1}) }}", "{0}"},
        {"{{ lipsum() }}", "lipsum"},
        {"{{ strftime_now('%c') }}", "%c"},
        {"{{ 2 ** 64 }}", "64 bits"},
        {"{{ [1] | select }}", "generator"},
        {"{% set g = [1] | select %}{{ g | list }}{{ g | list }}", "twice"}}) {
    EXPECT_THAT(rendering(source), refuses(name, "not supported")) << source;
  }
}

TEST(Jinja, EndlessWorkIsStopped) {
  const std::string loop = "{% set n = namespace(a='a') %}{% for i in range(100) %}";
  for (const std::string& source : {
           loop + "{% for j in range(100000) %}{% endfor %}{% endfor %}",
           loop + "{% set n.a = n.a ~ n.a %}{% endfor %}",
           loop + "{% set n.a = [n.a, n.a] %}{% endfor %}{{ n.a == n.a }}",
           loop + "{% set n.a = [n.a, n.a] %}{% endfor %}{{ n.a | tojson }}",
           loop + "{{ 1 ** 9000000000000000000 }}{% endfor %}",
       }) {
    const jinja::Budget budget(/*steps=*/100'000, /*bytes=*/8 << 20);
    EXPECT_THAT(rendering(source), refuses("a.jinja:1: ", "limit")) << source;
  }
  EXPECT_THAT(rendering("{{ 'ab' * 9000000000000000000 }}"), refuses("512 MiB"));
  EXPECT_THAT(rendering("{{ [1] * 100000000 }}"), refuses("512 MiB"));
}

TEST(Jinja, NothingOverflowsTheStack) {
  for (const std::string& source : {
           std::string("{% macro f() %}{{ f() }}{% endmacro %}{{ f() }}"),
           std::string("{% set n = namespace() %}{% for i in range(999) %}{% set n.a = [n.a] %}{% "
                       "endfor %}"),
           "{{ " + repeated("(", 9999) + "1" + repeated(")", 9999) + " }}",
           "{{ " + repeated("not ", 9999) + "1 }}",
           "{{ " + repeated("-", 9999) + "1 }}",
           "{{ 1" + repeated(" + 1", 9999) + " }}",
           "{{ a" + repeated(" | list", 9999) + " }}",
           repeated("{% if a %}", 9999),
       }) {
    EXPECT_THAT(rendering(source), refuses("deeper", "limit")) << source.substr(0, 40);
  }
}

TEST(Jinja, AMacroOrLoopIsRefusedOutsideItsBlock) {
  const std::string start = "{% set n = namespace() %}{% for i in [1] %}";
  EXPECT_THAT(rendering(start + "{% set n.a = loop %}{% endfor %}{{ n.a.index }}"),
              refuses("outside"));
  EXPECT_THAT(
      rendering(start + "{% macro f() %}{% endmacro %}{% set n.a = f %}{% endfor %}{{ n.a() }}"),
      refuses("outside"));
}

TEST(Jinja, ALargeObjectKeepsItsOrder) {
  std::string json = "{";
  for (int key = 20'000; key > 0; --key)
    json += fmt::format("\"{0}\": {0}{1}", key, key > 1 ? ", " : "}");
  jinja::Dict variables;
  variables.set("d", ordered_json(json));
  EXPECT_EQ(render("{{ d['7'] }} {{ d | tojson }}", variables), "7 " + json);
}

}  // namespace
}  // namespace plait::testing
