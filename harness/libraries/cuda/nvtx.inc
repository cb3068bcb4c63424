// The functions of NVTX, for programs that link its version 2. unemulated.cc has the key.

// Subject: NVTX
E(nvtxDomainMarkEx) E(nvtxDomainRangeEnd) E(nvtxDomainRangePop) E(nvtxDomainRangePushEx)
E(nvtxDomainRangeStartEx) E(nvtxDomainRegisterStringA) E(nvtxMarkA) E(nvtxMarkEx)
E(nvtxNameCuStreamA) E(nvtxNameCudaStreamA) E(nvtxRangeEnd) E(nvtxRangePop) E(nvtxRangePushA)
E(nvtxRangePushEx) E(nvtxRangePushW) E(nvtxRangeStartA) E(nvtxRangeStartEx)

N(nvtxDomainCreateA) N(nvtxDomainCreateW) N(nvtxDomainDestroy) N(nvtxDomainNameCategoryA)
N(nvtxDomainNameCategoryW) N(nvtxDomainRegisterStringW) N(nvtxDomainResourceCreate)
N(nvtxDomainResourceDestroy) N(nvtxInitialize) N(nvtxMarkW) N(nvtxNameCategoryA)
N(nvtxNameCategoryW) N(nvtxNameCuContextA) N(nvtxNameCuContextW) N(nvtxNameCuDeviceA)
N(nvtxNameCuDeviceW) N(nvtxNameCuEventA) N(nvtxNameCuEventW) N(nvtxNameCuStreamW)
N(nvtxNameCudaDeviceA) N(nvtxNameCudaDeviceW) N(nvtxNameCudaEventA) N(nvtxNameCudaEventW)
N(nvtxNameCudaStreamW) N(nvtxNameOsThreadA) N(nvtxNameOsThreadW) N(nvtxRangeStartW)
