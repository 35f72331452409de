"""What matrixlog and gpu_ports both need: files, the console, Ctrl-C, nearest names. Not public."""
