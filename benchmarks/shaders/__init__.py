"""The WGSL and GLSL targets on a Vulkan adapter, beside the CUDA target."""
