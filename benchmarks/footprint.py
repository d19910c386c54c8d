"""A scorer's memory usage on a long backlog, and its CPU usage when idle."""

import time

from benchmarks.programs import CONTENDERS, select_clients
from benchmarks.results import print_table
from benchmarks.runner import get_cpu_seconds, iter_progress, start_contender
from tests.support.environment import wait_until

_BACKLOG_MULTIPLE = 9
_IDLE_SECONDS = 15


def run_footprint(factory, options):
    workload = factory.build_backlog(_BACKLOG_MULTIPLE * factory.pass_count)
    results = {
        client: _measure_footprint(factory.cluster, CONTENDERS[client], workload)
        for client in select_clients(options)
    }
    rows = [
        [client, ", ".join(f"{peak:.0f}" for peak in each["megabytes"]), f"{each['idle_cpu']:.1%}"]
        for client, each in results.items()
    ]
    memory_title = f"peak MB in each quarter of {workload.record_count:,} records"
    print_table(["client", memory_title, "idle CPU, of one core"], rows)
    return results


def _measure_footprint(cluster, contender, workload):
    peaks = [0.0] * 4
    with start_contender(cluster, contender, workload) as run:
        for sample in iter_progress(run, workload):
            quarter = min(3, 4 * sample.record_count // workload.record_count)
            peaks[quarter] = max(peaks[quarter], sample.megabytes)
        end_offsets = cluster.get_end_offsets(workload.topic)
        wait_until(
            lambda: cluster.get_committed_offsets(run.group, workload.topic) == end_offsets,
            "the last commit",
        )
        initial_seconds = get_cpu_seconds(*run.processes)
        time.sleep(_IDLE_SECONDS)
        idle_cpu = (get_cpu_seconds(*run.processes) - initial_seconds) / _IDLE_SECONDS
    return {"megabytes": peaks, "idle_cpu": idle_cpu}
