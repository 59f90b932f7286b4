"""The compiler's back end for processors, through LLVM."""
