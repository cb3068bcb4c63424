// Tries whether this process can have more of what a library would abort without.
#pragma once

#include <system_error>

namespace ranktest::internal {

// Takes so many descriptors and threads at once, and gives them back. Returns why it could not.
std::error_code TryToTake(int descriptors, int threads);

}  // namespace ranktest::internal
