// From votes to answers. Each depends on its own sample's votes alone.

struct Tally {
    samples: u32,
    classes: u32,
    total: u32, // Of a class that gets every vote.
    slack: u32, // The most by which rounding can part two classes that are tied.
}

@group(0) @binding(0) var<storage, read> votes: array<u32>;
@group(0) @binding(1) var<uniform> tally: Tally;
@group(0) @binding(2) var<storage, read_write> shares: array<f32>;
@group(0) @binding(3) var<storage, read> names: array<u32>;
@group(0) @binding(4) var<storage, read_write> labels: array<u32>;

fn votes_for(sample: u32, candidate: u32) -> u32 {
    return votes[(candidate / 4u * tally.samples + sample) * 4u + candidate % 4u];
}

@compute @workgroup_size(WORKGROUP)
fn share(invocation: Cell) {
    let cell = number(invocation);
    if cell < arrayLength(&shares) {
        let own = votes_for(cell / tally.classes, cell % tally.classes);
        // A GPU's division may be a step off, which must not show at 1.
        shares[cell] = select(min(f32(own) / f32(tally.total), 1.0), 1.0, own == tally.total);
    }
}

// The first of the tied classes, as argmax chooses.
fn winner(sample: u32) -> u32 {
    var best = 0u;
    var most = votes_for(sample, 0u);
    for (var candidate = 1u; candidate < tally.classes; candidate++) {
        let own = votes_for(sample, candidate);
        if own > most + tally.slack {
            best = candidate;
            most = own;
        }
    }
    return best;
}

// Writes the classes in their own type, so that the host has nothing left to do. An invocation
// makes one word: several narrow labels, or half of a wide one. `names` has WORDS for each class.
override BITS: u32;
override WORDS = max(BITS / 32u, 1u);
override PACKED = max(32u / BITS, 1u);

@compute @workgroup_size(WORKGROUP)
fn label(invocation: Cell) {
    let cell = number(invocation);
    if cell < arrayLength(&labels) {
        var word = 0u;
        for (var slot = 0u; slot < PACKED; slot++) {
            let sample = cell / WORDS * PACKED + slot;
            if sample < tally.samples {
                word |= names[winner(sample) * WORDS + cell % WORDS] << (slot * BITS);
            }
        }
        labels[cell] = word;
    }
}
