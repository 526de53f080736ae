# Needs tecc, a C++ compiler and an OpenCL driver. On Debian:
#   apt install g++ pocl-opencl-icd ocl-icd-libopencl1

TECC ?= tecc

.PHONY: run clean

run: main
	./main

main: main.cpp vector_add.a
	$(CXX) -std=c++11 -Wall -Wextra $(CXXFLAGS) $^ -lm -pthread -ldl -o $@

# This writes vector_add.h too.
vector_add.a: vector_add.py
	$(TECC) compile $<:vector_add --target opencl -o $@

clean:
	rm -f main vector_add.a vector_add.h
