"""The recording that `kpipe demo` analyses."""
