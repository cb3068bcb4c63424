// What ranktest_precompile() precompiles.
#pragma once

#include <ranktest/ranktest.h>

// The targets with libtorch define it.
#ifdef USE_C10D_GLOO
#include <ranktest/torch.h>
#endif
