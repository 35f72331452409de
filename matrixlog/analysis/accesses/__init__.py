"""Questions about a kernel's access log: barriers, races and its dependence graph."""
