// All that a stand-in for one of the emulated libraries holds. Its name keeps the real one out, and
// the functions are the emulator's.

extern "C" void RanktestStandIn() {}  // NOLINT(misc-use-internal-linkage)
