# As for a cluster. Nothing here knows of ranktest.
NVCC ?= nvcc
MPICXX ?= mpicxx
PROGRAM ?= rod

$(PROGRAM): rod.o
	$(NVCC) -ccbin $(MPICXX) -o $@ $^

rod.o: rod.cu
	$(NVCC) -ccbin $(MPICXX) -std=c++17 -arch=sm_80 -g -lineinfo -c -o $@ $<
