// Stands in for Gloo's header, of which c10d's headers use nothing.
#pragma once

// Only a Gloo that is recent enough for libtorch has this file.
#if __has_include(<gloo/common/store.h>)
#include_next <gloo/algorithm.h>
#endif
