// What machine this process is on, its clock, and how much of it the process may use.
#pragma once

#include <cstdint>
#include <string>

namespace ranktest::internal {

std::string HostName();

// Equal for processes that share a kernel, a network and a host name.
std::string MachineId();

// By the affinity mask and the cgroup's quota; at least 1.
int UsableCores();

// The smallest CPU quota, in whole cores, of `cgroup` and its parents under `root`. 0 for none.
int CgroupCores(const std::string& root, const std::string& cgroup);

// Microseconds on a clock that all processes of a machine share.
std::int64_t MonotonicMicroseconds();

}  // namespace ranktest::internal
