"""The finding for a compare-exchange that is taken to have worked without asking."""

from collections.abc import Iterator

import numpy as np

from matrixlog.analysis.columns import Positions, distinct, group_ids, stable_order
from matrixlog.gpu.logging.access_text import LogDescriber, sentence
from matrixlog.gpu.logging.source_facts import SourceFacts
from matrixlog.model.accesses import LOADS, AccessLog, Act
from matrixlog.model.findings import Finding


def exchange_findings(describer: LogDescriber, facts: SourceFacts) -> Iterator[Finding]:
    """A finding for each call that got its expected value back, and was trusted for that alone.

    A spurious failure gives the same `old_value`. Unless the invocation reads the cell again, it
    would therefore do all the same, and its update would be lost.
    """
    log = describer.log
    matches = log.where(lambda site: site.act == Act.MATCH)
    for result in distinct(log.value[matches]).tolist():
        matched = _results_before(log, result, matches[log.value[matches] == result])
        if not len(trusted := _last_reads(log, matched)) or not facts.uses[result].tested:
            continue
        record = describer.witness(trusted)
        call = log.site_of(record)
        place, cell = describer.place(call.variable, int(log.offset[record]))
        yield Finding(
            kind="race",
            severity="error",
            array=call.variable,
            cell=cell,
            lines=(call.line,),
            count=len(distinct(log.offset[trusted])),
            message=sentence(
                f"{describer.author(record)} takes its atomicCompareExchangeWeak of {place} at "
                f"line {call.line} to have worked, because `old_value` is what it expected. The "
                "exchange may fail spuriously even then, as on Metal, and the update is lost. "
                "Test `exchanged`, and try again while it is false."
            ),
        )


def _results_before(log: AccessLog, site: int, matches: Positions) -> Positions:
    """For each of `matches`, the latest record that its invocation had made at `site`."""
    records = np.union1d(np.flatnonzero(log.site == site), matches)
    records = records[stable_order(log.invocation[records])]
    is_result = log.site[records] == site
    return np.asarray(records[:-1][is_result[:-1] & ~is_result[1:]])


def _last_reads(log: AccessLog, records: Positions) -> Positions:
    """Those of `records`, all of one site, after which their invocation never read the cell."""
    if not len(records):
        return records
    variable = log.site_of(int(records[0])).variable
    reads = log.where(lambda site: site.variable == variable and site.act in LOADS)
    own_cell, bound = group_ids(log.invocation[reads], log.offset[reads])
    last = np.zeros(bound, np.intp)
    np.maximum.at(last, own_cell, reads)
    return np.intersect1d(records, last)
