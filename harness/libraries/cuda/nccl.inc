// The functions that NCCL 2.28 exports, and those of later headers. unemulated.cc has the key.

// Subject: NCCL
E(ncclAllGather) E(ncclAllReduce) E(ncclAlltoAll) E(ncclBcast) E(ncclBroadcast) E(ncclCommAbort)
E(ncclCommCount) E(ncclCommCuDevice) E(ncclCommDeregister) E(ncclCommDestroy) E(ncclCommFinalize)
E(ncclCommGetAsyncError) E(ncclCommInitAll) E(ncclCommInitRank) E(ncclCommInitRankConfig)
E(ncclCommInitRankScalable) E(ncclCommRegister) E(ncclCommShrink) E(ncclCommSplit)
E(ncclCommUserRank) E(ncclCommWindowDeregister) E(ncclCommWindowRegister) E(ncclGather)
E(ncclGetErrorString) E(ncclGetLastError) E(ncclGetUniqueId) E(ncclGetVersion) E(ncclGroupEnd)
E(ncclGroupStart) E(ncclMemAlloc) E(ncclMemFree) E(ncclRecv) E(ncclRedOpCreatePreMulSum)
E(ncclRedOpDestroy) E(ncclReduce) E(ncclReduceScatter) E(ncclScatter) E(ncclSend)

X(ncclCommGetUniqueId) X(ncclCommGrow) X(ncclCommMemStats) X(ncclCommResume) X(ncclCommRevoke)
X(ncclCommSuspend) X(ncclDevCommCreate) X(ncclDevCommDestroy) X(ncclGinBarrierCreateRequirement)
X(ncclGroupSimulateEnd) X(ncclLLA2ACalcSlots) X(ncclLLA2ACreateRequirement)
X(ncclLsaBarrierCreateRequirement) X(ncclParamBind) X(ncclParamDumpAll) X(ncclParamGet)
X(ncclParamGetAllParameterKeys) X(ncclParamGetI16) X(ncclParamGetI32) X(ncclParamGetI64)
X(ncclParamGetI8) X(ncclParamGetParameter) X(ncclParamGetStr) X(ncclParamGetU16) X(ncclParamGetU32)
X(ncclParamGetU64) X(ncclParamGetU8) X(ncclPutSignal) X(ncclResetDebugInit)
X(ncclResetDebugInitInternal) X(ncclSignal) X(ncclTeamLsa) X(ncclTeamRail) X(ncclTeamRankToLsa)
X(ncclTeamRankToWorld) X(ncclTeamWorld) X(ncclWaitSignal) X(ncclWinGetUserPtr)
