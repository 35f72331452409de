"""Host values as the bytes of buffers and textures, by WGSL's layout rules."""
