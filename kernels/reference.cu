// Kernels whose work is known on paper, under every kind of NVTX range that kpipe can select.
//
//   nvcc -O2 -arch=native reference.cu -o reference -ldl
//
//   kernel            FLOPs a launch              DRAM bytes    bound
//   axpy              2 * 2^27                    12 * 2^27     memory
//   chain<float>      2 * 2^20 * 8 * 2048         about none    compute (fp32)
//   chain<double>     2 * 2^20 * 8 * 1024         about none    compute (fp64)
//   tiles             2 * 16^3 * 2^15 * 4 * 256   about none    compute (tensor, fp16)
//   linger            0                           none          latency
#include <cuda_fp16.h>
#include <mma.h>
#include <nvtx3/nvToolsExt.h>

#include <cstdio>

constexpr int kThreads = 256;
constexpr int kBlocks = (1 << 20) / kThreads;
constexpr size_t kFloats = size_t{1} << 27;

__global__ void axpy(float4* y, const float4* x, float a) {
  const size_t i = size_t{blockIdx.x} * blockDim.x + threadIdx.x;
  const float4 u = x[i], v = y[i];
  y[i] = {fmaf(a, u.x, v.x), fmaf(a, u.y, v.y), fmaf(a, u.z, v.z), fmaf(a, u.w, v.w)};
}

template <typename T>
__global__ void chain(T* out, T c, int rounds) {
  T x[8];
  for (int j = 0; j < 8; ++j) x[j] = out[(threadIdx.x + j) % kThreads];
#pragma unroll 16
  for (int i = 0; i < rounds; ++i)
    for (T& value : x) value = fma(value, value, c);
  for (T value : x)
    if (value > 1000) *out = value;  // never true, but the compiler cannot know
}

__global__ void tiles(const half* in, float* out, int rounds) {
  using namespace nvcuda::wmma;
  fragment<matrix_a, 16, 16, 16, half, row_major> a;
  fragment<matrix_b, 16, 16, 16, half, col_major> b;
  fragment<accumulator, 16, 16, 16, float> sums[4];
  load_matrix_sync(a, in, 16);
  load_matrix_sync(b, in, 16);
  for (int j = 0; j < 4; ++j) fill_fragment(sums[j], j);
  for (int i = 0; i < rounds; ++i)
    for (auto& sum : sums) mma_sync(sum, a, b, sum);
  for (auto& sum : sums)
    if (sum.x[0] > 1000) store_matrix_sync(out, sum, 16, mem_row_major);
}

__global__ void linger(long long cycles) {
  for (const long long start = clock64(); clock64() - start < cycles;) {
  }
}

int main() {
  float *x, *y;
  cudaMalloc(&x, kFloats * sizeof(float));
  cudaMalloc(&y, kFloats * sizeof(float));
  cudaMemset(x, 0, kFloats * sizeof(float));
  cudaMemset(y, 0, kFloats * sizeof(float));

  const nvtxDomainHandle_t solver = nvtxDomainCreateA("solver");
  nvtxEventAttributes_t tensor = {};
  tensor.version = NVTX_VERSION;
  tensor.size = NVTX_EVENT_ATTRIB_STRUCT_SIZE;
  tensor.messageType = NVTX_MESSAGE_TYPE_REGISTERED;
  tensor.message.registered = nvtxDomainRegisterStringA(solver, "tensor");

  for (int step = 0; step < 4; ++step) {
    nvtxRangePushA("step");
    nvtxRangePushA("memory");
    axpy<<<kFloats / 4 / kThreads, kThreads>>>(reinterpret_cast<float4*>(y), reinterpret_cast<float4*>(x), 2);
    nvtxRangePop();

    const nvtxRangeId_t math = nvtxRangeStartA("math [fp32, fp64]");
    chain<<<kBlocks, kThreads>>>(x, -1.9f, 2048);
    chain<<<kBlocks, kThreads>>>(reinterpret_cast<double*>(x), -1.9, 1024);
    nvtxRangeEnd(math);

    nvtxDomainRangePushEx(solver, &tensor);
    tiles<<<kBlocks, kThreads>>>(reinterpret_cast<half*>(x), y, 256);
    nvtxDomainRangePop(solver);

    linger<<<1, 32>>>(200000);
    nvtxRangePop();
  }
  const cudaError_t status = cudaDeviceSynchronize();
  std::puts(status == cudaSuccess ? "done" : cudaGetErrorString(status));
  return status != cudaSuccess;
}
