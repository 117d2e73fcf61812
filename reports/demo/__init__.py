"""The recording that `kpipe demo` analyses. Its train.py is benchmarks/ordinary/qwen2.py."""
