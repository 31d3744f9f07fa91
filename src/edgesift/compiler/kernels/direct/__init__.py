"""Direct convolution: a loop nest around GEMM and depthwise microkernels."""
