/* A CUDA driver with three GPUs, of which only the second has a context. It prints each context that is retained. */
#include <stdio.h>

int cuDeviceGetCount(int *count) { *count = 3; return 0; }
int cuDeviceGet(int *device, int ordinal) { *device = ordinal; return 0; }
int cuDevicePrimaryCtxGetState(int device, unsigned *flags, int *active) { *active = device == 1; return 0; }
int cuDevicePrimaryCtxRetain(void **context, int device) { printf("retained %d\n", device); return 0; }
