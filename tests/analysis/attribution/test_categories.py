"""Kernels' names as their libraries spell them, each with what its library says that it does."""

from support import analyze, mapping
from traces import MS, S, Trace

CATEGORIES = {
    "Cijk_Alik_Bljk_BBS_BH_Bias_HA_S_SAV_UserArgs_MT256x192x64_MI16x16x1": "gemm",
    "bmm_Bfloat16_Bfloat16Bfloat16_Fp32_t128x8x128u2_s6_et128x8_m128x8x16": "gemm",
    "nvjet_sm100_tst_128x256_64x6_2x1_2cta_v_bz_TNT": "gemm",
    "void mul_mat_vec_q<(ggml_type)12, 1>(const void *, const void *, float *, int)": "gemm",
    "void rms_norm_f32<1024>(const float *, float *, int, float)": "normalisation",
    "void k_bin_bcast<&op_add, float, float, float>(const T2 *, const T3 *, T4 *)": "elementwise",
    "void rope_neox<true, false, float>(const T3 *, T3 *, int)": "elementwise",
    "void k_get_rows_float<float, float>(const T1 *, const int *, T2 *)": "copy",
    "void flashinfer::BatchDecodeWithPagedKVCacheKernel<1>(int)": "attention",
    "void flashinfer::BatchPrefillWithRaggedKVCacheKernel<1>(int)": "attention",
    "void flashinfer::AppendPagedKVCacheKernel<128, 8, half, int>(int)": "copy",
    "void flashinfer::norm::FusedAddRMSNormKernel<8, half>(int)": "normalisation",
    "void flashinfer::activation::act_and_mul_kernel<half>(int)": "elementwise",
    "void flashinfer::sampling::SamplingFromProbKernel<1024>(int)": "other",
    "cupy_multiply__float64_float64_float64": "elementwise",
    "cupy_maximum__float32_float32_float32": "elementwise",
    "cupy_max": "reduction",
    "cupy_sum": "reduction",
    "cupy_copy__float32_float64": "copy",
    "void deep_ep::intranode::dispatch<8, 512>(int4 *)": "communication",
    "void deep_ep::internode_ll::combine<7168, 9>(void *)": "communication",
    "void deep_ep::layout::get_dispatch_layout<256, 4, 8>(const long *)": "other",
    "mscclKernel_Sum_float_Simple_false(ncclDevComm *)": "communication",
    "convection(double *, int)": "other",
    "check_convergence(double *)": "other",
    "naive_conv_ab_nonpacked_fwd_nchw_float_double_float": "convolution",
    "void causal_conv1d_fwd_kernel<128>(ConvParamsBase)": "convolution",
}


def test_real_names_have_their_categories():
    trace = Trace()
    for position, name in enumerate(CATEGORIES):
        trace.kernel(name, S + position * MS, MS // 2)
    assert mapping(analyze(trace.write()), "SELECT name, category FROM kernels") == CATEGORIES
