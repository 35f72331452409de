// CUB's counterparts of the scan, compaction and sort ports, for ctypes.
// With `scratch` null, each only sets `bytes` to the scratch space that it needs.
#include <cub/device/device_radix_sort.cuh>
#include <cub/device/device_scan.cuh>
#include <cub/device/device_select.cuh>

struct NonZero {
    __device__ bool operator()(unsigned value) const { return value != 0; }
};

extern "C" {

int exclusive_sum(void* scratch, size_t* bytes, int count, const unsigned* values, unsigned* sums) {
    return cub::DeviceScan::ExclusiveSum(scratch, *bytes, values, sums, count);
}

int select_non_zero(void* scratch, size_t* bytes, int count, const unsigned* values, unsigned* kept,
                    unsigned* kept_count) {
    return cub::DeviceSelect::If(scratch, *bytes, values, kept, kept_count, count, NonZero{});
}

int sort_pairs(void* scratch, size_t* bytes, int count, const unsigned* keys,
               const unsigned* payload, unsigned* sorted_keys, unsigned* sorted_payload) {
    return cub::DeviceRadixSort::SortPairs(scratch, *bytes, keys, sorted_keys, payload,
                                           sorted_payload, count);
}

}
