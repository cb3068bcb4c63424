// Takes the place of the header of this name, which needs a CUDA toolkit.
#pragma once

#include <ranktest/emulated/cuda_classes.h>
