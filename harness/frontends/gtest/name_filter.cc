#include "harness/frontends/gtest/name_filter.h"

#include <algorithm>
#include <vector>

#include "harness/support/base/text.h"

namespace ranktest::internal {
namespace {

bool PatternMatches(std::string_view pattern, std::string_view name) {
  if (pattern.empty()) return name.empty();
  if (pattern.front() == '*') {
    return PatternMatches(pattern.substr(1), name) ||
           (!name.empty() && PatternMatches(pattern, name.substr(1)));
  }
  return !name.empty() && (pattern.front() == '?' || pattern.front() == name.front()) &&
         PatternMatches(pattern.substr(1), name.substr(1));
}

std::string WidenPatterns(std::string_view patterns, const std::set<std::string>& size_labels) {
  std::vector<std::string> widened;
  for (const std::string& pattern : Split(patterns, ':')) {
    widened.push_back(pattern);
    if (pattern.empty()) continue;
    const std::size_t last_slash = pattern.rfind('/');
    for (const std::string& label : size_labels) {
      const std::string suffix = "/" + label;
      if (!pattern.ends_with('*')) widened.push_back(pattern + suffix);
      // In a parameterised test the size stands before the parameter's name.
      if (last_slash != std::string::npos && pattern.find('.', last_slash) == std::string::npos) {
        widened.push_back(std::string(pattern).insert(last_slash, suffix));
      }
    }
  }
  return Join(widened, ":");
}

}  // namespace

std::string WidenFilter(std::string_view filter, const std::set<std::string>& size_labels) {
  const std::size_t dash = filter.find('-');
  std::string widened = WidenPatterns(filter.substr(0, dash), size_labels);
  if (dash != std::string_view::npos) {
    widened += "-" + WidenPatterns(filter.substr(dash + 1), size_labels);
  }
  return widened;
}

bool FilterSelects(std::string_view filter, std::string_view name) {
  const auto any_matches = [&](std::string_view patterns) {
    return std::ranges::any_of(Split(patterns, ':'),
                               [&](const std::string& p) { return PatternMatches(p, name); });
  };
  const std::size_t dash = filter.find('-');
  return (dash == 0 || any_matches(filter.substr(0, dash))) &&
         (dash == std::string_view::npos || !any_matches(filter.substr(dash + 1)));
}

std::string FilterFor(std::string_view name) {
  std::string filter(name);
  for (char& c : filter) {
    if (c == '-' || c == ':' || c == '*') c = '?';
  }
  return filter;
}

std::string ExactFilterFor(const std::string& name, const std::vector<std::string>& all_names) {
  std::string filter = FilterFor(name);
  if (!Contains(filter, "?")) return filter;
  std::vector<std::string> excluded;
  for (std::string other : all_names) {
    if (other.size() != name.size() || !PatternMatches(filter, other)) continue;
    // Only the first dash of a filter means something.
    std::ranges::replace_if(other, [](char c) { return c == ':' || c == '*'; }, '?');
    if (!PatternMatches(other, name)) excluded.push_back(other);
  }
  return excluded.empty() ? filter : filter + "-" + Join(excluded, ":");
}

}  // namespace ranktest::internal
