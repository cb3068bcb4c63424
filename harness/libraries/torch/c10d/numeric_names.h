// Keeps TCPStore from asking DNS.
//
// It looks up the name of each address that it logs, even of loopback and even with logging off,
// and a lost reply stalls it for five seconds. So ranktest defines getnameinfo() in front of
// libc's.
#pragma once

namespace ranktest::internal {

// While one exists, getnameinfo() gives numbers in place of names, on every thread.
class NumericNames {
 public:
  NumericNames();
  NumericNames(const NumericNames&) = delete;
  NumericNames& operator=(const NumericNames&) = delete;
  ~NumericNames();
};

}  // namespace ranktest::internal
