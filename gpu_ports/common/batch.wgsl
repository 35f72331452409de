// The items of one dispatch of `for_each`. Invocation i has item `first + i` if i < `count`,
// and finds it in row i of the arrays that are bound a batch at a time.
struct Batch { first: u32, count: u32 }

@group(1) @binding(0) var<uniform> batch: Batch;
