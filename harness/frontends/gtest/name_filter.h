// Makes --gtest_filter see through the /wsN in the names of cases.
#pragma once

#include <set>
#include <string>
#include <string_view>
#include <vector>

namespace ranktest::internal {

// A filter that also matches each name that `filter` would match if its /wsN were left out.
std::string WidenFilter(std::string_view filter, const std::set<std::string>& size_labels);

// Whether GoogleTest would select `name` by `filter`.
bool FilterSelects(std::string_view filter, std::string_view name);

// A filter that selects the test of this name. GoogleTest has no escapes, so a character that
// means something in a filter becomes a wildcard.
std::string FilterFor(std::string_view name);

// The same, less those of `all_names` that its wildcards would select too, as far as a filter can
// tell them apart.
std::string ExactFilterFor(const std::string& name, const std::vector<std::string>& all_names);

}  // namespace ranktest::internal
