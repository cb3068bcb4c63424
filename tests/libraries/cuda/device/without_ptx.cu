__global__ void OnlyMachineCode() {}
