#include "harness/model/name_filter.h"

#include <vector>

#include "harness/model/text.h"

namespace ranktest::internal {
namespace {

std::string WidenPatterns(std::string_view patterns, const std::set<int>& world_sizes) {
  std::vector<std::string> widened;
  for (const std::string& pattern : Split(patterns, ':')) {
    widened.push_back(pattern);
    if (pattern.empty()) continue;
    const std::size_t last_slash = pattern.rfind('/');
    for (const int size : world_sizes) {
      const std::string suffix = "/ws" + std::to_string(size);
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

std::string WidenFilter(std::string_view filter, const std::set<int>& world_sizes) {
  const std::size_t dash = filter.find('-');
  std::string widened = WidenPatterns(filter.substr(0, dash), world_sizes);
  if (dash != std::string_view::npos) {
    widened += "-" + WidenPatterns(filter.substr(dash + 1), world_sizes);
  }
  return widened;
}

std::string FilterFor(std::string_view name) {
  std::string filter(name);
  for (char& c : filter) {
    if (c == '-' || c == ':' || c == '*') c = '?';
  }
  return filter;
}

}  // namespace ranktest::internal
