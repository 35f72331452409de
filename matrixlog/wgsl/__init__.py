"""WGSL as text: lexer, parser, memory layout and instrumenter. Nothing here touches a device."""
