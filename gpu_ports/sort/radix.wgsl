// One pass of a radix sort, by 8 bits. The CPU loop carries one counter for each digit, so a key's
// place is a sum: the keys with a lower digit, and those with the same digit in earlier tiles,
// earlier bands, earlier rows and earlier lanes. This file finds the last three.
//
// The first two make the start of a digit in a tile. They come from counted.wgsl or look_back.wgsl,
// as the sum of `start_known_early`, before the tile has counted its keys, and `start_known_late`.
//
// The host sets BAND, the lanes that rank their keys together; PAIRS, half the number of bands;
// and SHARE, the digits that one lane looks after.
override DESCENDING = false;
override HAS_COUNT = false;

const DIGIT_BITS = 8u;
const DIGITS = 256u;
const TILE = ROWS * WORKGROUP;
const WINDOW = WINDOW_ROWS * WORKGROUP; // WINDOWS of them make a tile.

// What travels with the keys: nothing (0), or one of these.
const PAYLOAD = 1u;
const INDICES = 2u;

struct Digit {
    shift: u32,
    mask: u32,
    cargo: u32,
    write_keys: u32,
}

@group(0) @binding(0) var<uniform> digit: Digit;
@group(0) @binding(1) var<storage, read> keys: array<u32>;
@group(0) @binding(2) var<storage, read> payload: array<u32>;
@group(0) @binding(3) var<storage, read> key_limit: array<u32>; // With HAS_COUNT: that count.
@group(0) @binding(4) var<storage, read_write> sorted_keys: array<u32>;
@group(0) @binding(5) var<storage, read_write> sorted_payload: array<u32>;

// For each band of lanes and each digit, first the keys so far, then their start in the tile. Two
// bands share a word, since workgroup memory limits how many workgroups run at once.
var<workgroup> band_counts: array<atomic<u32>, PAIRS * DIGITS>;
// Keys and cargo in sorted order, so that neighbours write neighbouring words. A large tile makes
// long runs of them, and passes through here in several windows.
var<workgroup> staged: array<vec2u, WINDOW>;
var<workgroup> shifts: array<u32, DIGITS>; // From a place in the tile to one in the result.

var<private> own: array<u32, ROWS>; // This lane's keys.
var<private> cargo: array<u32, ROWS>;
var<private> tile_counts: array<u32, SHARE>; // Of this lane's digits.

// Keys keep their bits. Only their digits are taken from a form that orders as NumPy does.
fn digit_of(key: u32) -> u32 {
    return (order_key(key, DESCENDING).y >> digit.shift) & digit.mask;
}

// A key that no other comes after. For floats it is a NaN.
fn last_key() -> u32 {
    let greatest = select(~SIGN_BIT, ~0u, KIND == 0u);
    return select(greatest, ~greatest, DESCENDING && KIND != FLOAT);
}

fn key_count() -> u32 {
    if HAS_COUNT {
        return min(key_limit[0], arrayLength(&keys));
    }
    return arrayLength(&keys);
}

fn tile_count() -> u32 {
    return (key_count() + TILE - 1u) / TILE;
}

fn cell_of(tile: u32, row: u32) -> u32 {
    return tile * TILE + lane / BAND * (BAND * ROWS) + lane % BAND + row * BAND;
}

fn is_whole(tile: u32) -> bool {
    return (tile + 1u) * TILE <= key_count();
}

fn load_keys(tile: u32) {
    if is_whole(tile) {
        for (var row = 0u; row < ROWS; row++) { // Unrolled.
            own[row] = keys[cell_of(tile, row)];
        }
    } else {
        for (var row = 0u; row < ROWS; row++) { // Unrolled.
            own[row] = last_key(); // A stable sort leaves this padding past the end.
            if cell_of(tile, row) < key_count() {
                own[row] = keys[cell_of(tile, row)];
            }
        }
    }
}

fn load_cargo(tile: u32) {
    if digit.cargo == PAYLOAD && is_whole(tile) {
        for (var row = 0u; row < ROWS; row++) { // Unrolled.
            cargo[row] = payload[cell_of(tile, row)];
        }
    } else {
        for (var row = 0u; row < ROWS; row++) { // Unrolled.
            cargo[row] = cell_of(tile, row);
            if digit.cargo == PAYLOAD && cargo[row] < key_count() {
                cargo[row] = payload[cargo[row]];
            }
        }
    }
}

// Where this lane's band counts a digit: the word, and the shift of its half.
fn count_slot(value: u32) -> u32 {
    return lane / (2u * BAND) * DIGITS + value;
}

fn count_shift() -> u32 {
    return lane / BAND % 2u * 16u;
}

fn band_count(value: u32) -> u32 {
    return (atomicLoad(&band_counts[count_slot(value)]) >> count_shift()) & 0xffffu;
}

// Turns `band_counts` into places in the tile, and takes those off the starts in `shifts`.
fn place_digits(tile: u32) {
    var total = 0u;
    for (var share = 0u; share < SHARE; share++) { // Unrolled.
        let value = lane * SHARE + share;
        if value < DIGITS {
            var both = 0u;
            for (var pair = 0u; pair < PAIRS; pair++) { // Unrolled.
                both += atomicLoad(&band_counts[pair * DIGITS + value]);
            }
            tile_counts[share] = (both >> 16u) + (both & 0xffffu);
            report_count(tile, value, tile_counts[share]);
            total += tile_counts[share];
        }
    }
    let in_subgroup = subgroup_scan(total);
    var place = scan_subgroups(in_subgroup.y).x + in_subgroup.x;
    for (var share = 0u; share < SHARE; share++) { // Unrolled.
        let value = lane * SHARE + share;
        if value < DIGITS {
            shifts[value] -= place;
            for (var pair = 0u; pair < PAIRS; pair++) { // Unrolled.
                let both = atomicLoad(&band_counts[pair * DIGITS + value]);
                let second = place + (both & 0xffffu);
                atomicStore(&band_counts[pair * DIGITS + value], (second << 16u) | place);
                place = second + (both >> 16u);
            }
        }
    }
}

fn finish_shifts(tile: u32) {
    for (var share = 0u; share < SHARE; share++) { // Unrolled.
        let value = lane * SHARE + share;
        if value < DIGITS {
            shifts[value] += start_known_late(tile, value, tile_counts[share]);
        }
    }
}

@compute @workgroup_size(WORKGROUP)
fn scatter(id: Invocation) {
    let tile = choose_tile(set_ids(id));
    if tile >= tile_count() {
        return;
    }
    let filled = min(TILE, key_count() - tile * TILE);
    load_keys(tile);
    for (var share = 0u; share < SHARE; share++) { // Unrolled.
        let value = lane * SHARE + share;
        if value < DIGITS {
            for (var other = 0u; other < PAIRS; other++) { // Unrolled.
                clear_slot(other * DIGITS + value);
            }
            shifts[value] = start_known_early(tile, value);
        }
    }
    workgroupBarrier(); // Publishes the zeros.

    var places: array<u32, ROWS>;
    for (var row = 0u; row < ROWS; row++) { // Unrolled.
        places[row] = rank_in_band(digit_of(own[row]));
    }
    workgroupBarrier(); // Ends the counting.
    load_cargo(tile);
    place_digits(tile);
    workgroupBarrier(); // Publishes the places.
    for (var row = 0u; row < ROWS; row++) { // Unrolled.
        places[row] += band_count(digit_of(own[row]));
    }

    for (var window = 0u; window < WINDOWS; window++) { // Unrolled.
        if window > 0u {
            workgroupBarrier(); // The last window has been written out.
        }
        for (var row = 0u; row < ROWS; row++) { // Unrolled.
            let slot = places[row] - window * WINDOW; // Wraps for a place in an earlier window.
            if slot < WINDOW {
                staged[slot] = vec2u(own[row], cargo[row]);
            }
        }
        if window == 0u {
            finish_shifts(tile); // As late as possible, when earlier tiles have got furthest.
        }
        workgroupBarrier(); // Publishes the window and the shifts.
        for (var row = 0u; row < WINDOW_ROWS; row++) { // Unrolled.
            let pair = staged[row * WORKGROUP + lane];
            let place = window * WINDOW + row * WORKGROUP + lane;
            let cell = place + shifts[digit_of(pair.x)];
            if place < filled && digit.write_keys == 1u {
                sorted_keys[cell] = pair.x;
            }
            if place < filled && digit.cargo != 0u {
                sorted_payload[cell] = pair.y;
            }
        }
    }
}
