// One pass of a radix sort, by 8 bits. The CPU loop carries one counter for each digit, so a key's
// place is a sum: the keys with a lower digit, and those with the same digit in earlier tiles,
// earlier teams, earlier rows and earlier lanes. `count_digits` and a scan give the first two terms.
const DIGITS = 256u;
const TILE = ROWS * WORKGROUP;
const DIGITS_A_LANE = (DIGITS + WORKGROUP - 1u) / WORKGROUP;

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
@group(0) @binding(3) var<storage, read_write> counts: array<u32>; // By digit, then tile.
@group(0) @binding(4) var<storage, read> starts: array<u32>; // Their exclusive scan.
@group(0) @binding(5) var<storage, read_write> sorted_keys: array<u32>;
@group(0) @binding(6) var<storage, read_write> sorted_payload: array<u32>;

var<workgroup> histogram: array<atomic<u32>, DIGITS>;
// For each band of lanes and each digit, first the keys so far, then their start in `staged`.
var<workgroup> band_counts: array<atomic<u32>, WORKGROUP / BAND * DIGITS>;
// The tile in sorted order, so that neighbours write neighbouring words.
var<workgroup> staged: array<u32, TILE>;
var<workgroup> shifts: array<u32, DIGITS>; // From a place in `staged` to one in the result.

// Keys keep their bits. Only their digits are taken from a form that orders as NumPy does.
fn digit_of(key: u32) -> u32 {
    var ordered = key;
    if TYPE_OF_KEY == I32 {
        ordered = key ^ SIGN;
    } else if TYPE_OF_KEY == F32 {
        // Negating the magnitude makes both zeros equal. All NaNs are equal too, and last.
        let magnitude = key & ~SIGN;
        let number = select(SIGN + magnitude, SIGN - magnitude, key >= SIGN);
        ordered = select(number, ~0u, magnitude > 0x7f800000u);
    }
    return ordered >> digit.shift & digit.mask;
}
override TYPE_OF_KEY = 0u;

fn tile_count() -> u32 {
    return (arrayLength(&keys) + TILE - 1u) / TILE;
}

fn cell_of(tile: u32, row: u32) -> u32 {
    return tile * TILE + (lane / BAND * ROWS + row) * BAND + lane % BAND;
}

// Past the end stands the greatest key, which a stable sort leaves past the end.
fn key_at(cell: u32) -> u32 {
    let last = arrayLength(&keys) - 1u;
    return select(keys[min(cell, last)], select(~SIGN, ~0u, TYPE_OF_KEY == 0u), cell > last);
}

@compute @workgroup_size(WORKGROUP)
fn count_digits(id: Invocation) {
    let tile = join(id);
    if tile >= tile_count() {
        return;
    }
    var own: array<u32, ROWS>;
    for (var row = 0u; row < ROWS; row++) {
        own[row] = key_at(cell_of(tile, row));
    }
    for (var value = lane; value < DIGITS; value += WORKGROUP) {
        atomicStore(&histogram[value], 0u);
    }
    workgroupBarrier(); // Publishes the zeros.
    for (var row = 0u; row < ROWS; row++) {
        atomicAdd(&histogram[digit_of(own[row])], 1u);
    }
    workgroupBarrier(); // Ends the counting.
    for (var value = lane; value < DIGITS; value += WORKGROUP) {
        counts[value * tile_count() + tile] = atomicLoad(&histogram[value]);
    }
}

// Turns `band_counts` into places in `staged`, and sets `shifts`.
fn place_digits(tile: u32) {
    let first = min(lane * DIGITS_A_LANE, DIGITS);
    let end = min(first + DIGITS_A_LANE, DIGITS);
    var total = 0u;
    for (var value = first; value < end; value++) {
        for (var band = 0u; band < WORKGROUP / BAND; band++) {
            total += atomicLoad(&band_counts[band * DIGITS + value]);
        }
    }
    let in_team = team_scan(total);
    var place = scan_teams(in_team.y).x + in_team.x;
    for (var value = first; value < end; value++) {
        shifts[value] = starts[value * tile_count() + tile] - place;
        for (var band = 0u; band < WORKGROUP / BAND; band++) {
            place += atomicExchange(&band_counts[band * DIGITS + value], place);
        }
    }
}

@compute @workgroup_size(WORKGROUP)
fn scatter(id: Invocation) {
    let tile = join(id);
    if tile >= tile_count() {
        return;
    }
    let filled = min(TILE, arrayLength(&keys) - tile * TILE);
    let band = lane / BAND * DIGITS;
    var own: array<u32, ROWS>;
    for (var row = 0u; row < ROWS; row++) {
        own[row] = key_at(cell_of(tile, row));
    }
    for (var slot = lane; slot < WORKGROUP / BAND * DIGITS; slot += WORKGROUP) {
        clear_slot(slot);
    }
    workgroupBarrier(); // Publishes the zeros.

    var places: array<u32, ROWS>;
    for (var row = 0u; row < ROWS; row++) {
        places[row] = rank_in_band(band, digit_of(own[row]));
    }
    workgroupBarrier(); // Ends the counting.
    place_digits(tile);
    workgroupBarrier(); // Publishes the places and the shifts.
    for (var row = 0u; row < ROWS; row++) {
        places[row] += atomicLoad(&band_counts[band + digit_of(own[row])]);
        staged[places[row]] = own[row];
    }
    if digit.cargo == PAYLOAD {
        for (var row = 0u; row < ROWS; row++) {
            own[row] = payload[min(cell_of(tile, row), arrayLength(&keys) - 1u)];
        }
    }
    workgroupBarrier(); // Publishes the keys.

    var targets: array<u32, ROWS>;
    for (var row = 0u; row < ROWS; row++) {
        let place = row * WORKGROUP + lane;
        let key = staged[place];
        targets[row] = place + shifts[digit_of(key)];
        if place < filled && digit.write_keys == 1u {
            sorted_keys[targets[row]] = key;
        }
    }
    if digit.cargo == 0u {
        return;
    }
    workgroupBarrier(); // Frees `staged` for the payload.
    for (var row = 0u; row < ROWS; row++) {
        staged[places[row]] = select(own[row], cell_of(tile, row), digit.cargo == INDICES);
    }
    workgroupBarrier(); // Publishes the payload.
    for (var row = 0u; row < ROWS; row++) {
        let place = row * WORKGROUP + lane;
        if place < filled {
            sorted_payload[targets[row]] = staged[place];
        }
    }
}
