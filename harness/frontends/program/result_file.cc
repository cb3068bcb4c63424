#include "harness/frontends/program/result_file.h"

#include <algorithm>
#include <sstream>

#include <boost/property_tree/xml_parser.hpp>
#include <nlohmann/json.hpp>

namespace ranktest::internal {
namespace {

bool HasFailed(const ProgramResult& result) { return result.report.outcome != Outcome::kPassed; }

std::string SecondsOf(const CaseReport& report) {
  return FormatNumber(std::chrono::duration<double>(report.duration).count());
}

std::string TextOf(const Part& part) {
  return part.file + (part.line > 0 ? ":" + std::to_string(part.line) : "") + "\n" + part.message;
}

}  // namespace

std::string AsXml(const std::string& program, const std::vector<ProgramResult>& results) {
  using Tree = boost::property_tree::ptree;
  const auto add = [](Tree& parent, const char* tag, const Variables& attributes) -> Tree& {
    Tree& element = parent.add_child(tag, {});
    for (const auto& [name, value] : attributes) element.put("<xmlattr>." + name, value);
    return element;
  };
  Variables totals{{"name", "AllTests"},
                   {"tests", std::to_string(results.size())},
                   {"failures", std::to_string(std::ranges::count_if(results, HasFailed))},
                   {"errors", "0"}};
  Tree document;
  Tree& suites = add(document, "testsuites", totals);
  totals["name"] = program;
  Tree& suite = add(suites, "testsuite", totals);
  for (const auto& [label, report] : results) {
    Tree& test = add(suite, "testcase",
                     {{"name", label},
                      {"classname", program},
                      {"status", "run"},
                      {"result", "completed"},
                      {"time", SecondsOf(report)}});
    for (const Part& part : report.parts)
      add(test, "failure", {{"message", TextOf(part)}, {"type", ""}}).data() = TextOf(part);
    Tree& properties = add(test, "properties", {});
    for (const auto& [name, value] : report.properties)
      add(properties, "property", {{"name", name}, {"value", value}});
  }
  std::ostringstream text;
  write_xml(text, document, boost::property_tree::xml_writer_make_settings<std::string>(' ', 2));
  return text.str();
}

std::string AsJson(const std::string& program, const std::vector<ProgramResult>& results) {
  nlohmann::json suite{{"name", "AllTests"},
                       {"tests", results.size()},
                       {"failures", std::ranges::count_if(results, HasFailed)},
                       {"errors", 0}};
  nlohmann::json document = suite;
  suite["name"] = program;
  for (const auto& [label, report] : results) {
    nlohmann::json test = report.properties;
    test.update({{"name", label},
                 {"classname", program},
                 {"status", "RUN"},
                 {"result", "COMPLETED"},
                 {"time", SecondsOf(report) + "s"}});
    for (const Part& part : report.parts)
      test["failures"].push_back({{"failure", TextOf(part)}, {"type", ""}});
    suite["testsuite"].push_back(std::move(test));
  }
  document["testsuites"].push_back(std::move(suite));
  return document.dump(2) + "\n";
}

}  // namespace ranktest::internal
