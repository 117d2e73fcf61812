"""Small nsys exports and power logs, written row by row, so that a test's answer can be worked out on paper."""

import itertools
import sqlite3
from datetime import UTC, datetime
from pathlib import Path

import numpy as np

US, MS, S = 10**3, 10**6, 10**9
EPOCH = 1_800_000_000 * S
UUID = "GPU-abcd0000-0000-0000-0000-00000000000"  # and the GPU's number
_ACTIVITY = "start, end, deviceId, streamId, correlationId, globalPid"
_TABLES = {
    "StringIds": "id INTEGER PRIMARY KEY, value",
    "CUPTI_ACTIVITY_KIND_KERNEL": f"{_ACTIVITY}, demangledName, shortName, mangledName, gridX, gridY, gridZ, blockX,"
    " blockY, blockZ",
    "CUPTI_ACTIVITY_KIND_MEMCPY": f"{_ACTIVITY}, bytes, copyKind, srcKind, dstKind",
    "CUPTI_ACTIVITY_KIND_RUNTIME": "start, end, globalTid, correlationId, nameId",
    "NVTX_EVENTS": "start, end, eventType, text, globalTid, domainId, doubleValue",
    "TARGET_INFO_GPU": "id, name, uuid, busLocation, cuDevice, computeMajor, computeMinor, smCount, clockRate,"
    " memoryBandwidth, l2CacheSize",
    "TARGET_INFO_SESSION_START_TIME": "utcEpochNs, localTime",
    "TARGET_INFO_SYSTEM_ENV": "name, value",
    "ANALYSIS_DETAILS": "duration",
    "DIAGNOSTIC_EVENT": "severity, text, globalPid",
}


class Trace:
    """The GPU has 100 SMs at 1 GHz and 1 TB/s: 25.6 TFLOP/s of fp32, and 409.6 of bf16 on its tensor cores."""

    def __init__(self, gpus=(0,), host="node", epoch=EPOCH, zone_s=0, rank=None):
        self.rows = {table: [] for table in _TABLES}
        self._strings, self._domains, self._ids, self.end = {}, {}, itertools.count(1), 0
        for ordinal, gpu in enumerate(gpus):
            identity = f"{UUID[4:-2]}{gpu:03}", f"0000:{gpu + 1:02x}:00.0"
            self.rows["TARGET_INFO_GPU"].append((gpu, "Paper GPU", *identity, ordinal, 9, 0, 100, S, 10**12, 10**6))
        local = datetime.fromtimestamp(epoch // S + zone_s, UTC).replace(tzinfo=None).isoformat()
        self.rows["TARGET_INFO_SESSION_START_TIME"].append((epoch, local))
        self.rows["TARGET_INFO_SYSTEM_ENV"].append(("Hostname", host))
        if rank is not None:
            self.rows["TARGET_INFO_SYSTEM_ENV"].append(("DeviceEnvironment", f"RANK={rank}"))

    def _string(self, text):
        return self._strings.setdefault(text, len(self._strings))

    def call(self, name, start, end, pid=1, tid=1):
        correlation = next(self._ids)
        self.rows["CUPTI_ACTIVITY_KIND_RUNTIME"].append((start, end, pid << 24 | tid, correlation, self._string(name)))
        return correlation

    def _activity(self, api, start, duration, call=None, call_ns=0, pid=1, tid=1, stream=7, device=0):
        call = start if call is None else call
        self.end = max(self.end, start + duration)
        return start, start + duration, device, stream, self.call(api, call, call + call_ns, pid, tid), pid << 24

    def kernel(self, name, start, duration, grid=1000, **where):
        """`call` is when it was launched; by default, as it starts."""
        activity = self._activity("cudaLaunchKernel", start, duration, **where)
        self.rows["CUPTI_ACTIVITY_KIND_KERNEL"].append((*activity, *[self._string(name)] * 3, grid, 1, 1, 256, 1, 1))
        return start + duration

    def copy(self, start, duration, size, pageable=False, to_host=False, **where):
        activity = self._activity("cudaMemcpyAsync", start, duration, **where)
        host = 0 if pageable else 1
        how = (2, 2, host) if to_host else (1, host, 2)
        self.rows["CUPTI_ACTIVITY_KIND_MEMCPY"].append((*activity, size, *how))
        return start + duration

    def _nvtx(self, kind, name, start, end, domain, pid, tid, payload=None):
        if domain and (pid, domain) not in self._domains:
            self._domains[pid, domain] = len(self._domains) + 1
            self._nvtx(75, domain, 0, None, domain, pid, tid)
        number = self._domains.get((pid, domain), 0)
        self.rows["NVTX_EVENTS"].append((start, end, kind, name, pid << 24 | tid, number, payload))

    def range(self, name, start, end, domain=None, start_end=False, pid=1, tid=1, dtype=None, **amounts):
        self._nvtx(60 if start_end else 59, name, start, end, domain, pid, tid)
        for key, amount in (amounts | ({f"dtype={dtype}": None} if dtype else {})).items():
            self._nvtx(34, key, start, None, "kpipe", pid, tid, amount)

    def mark(self, name, time, pid=1, tid=1):
        self._nvtx(34, name, time, None, None, pid, tid)

    def write(self, path="trace.sqlite", *statements):
        """`statements` then change the export."""
        self.rows["StringIds"] = [(number, text) for text, number in self._strings.items()]
        self.rows["ANALYSIS_DETAILS"] = [(self.end + S // 2,)]
        Path(path).unlink(missing_ok=True)
        db = sqlite3.connect(path)
        for table, columns in _TABLES.items():
            db.execute(f"CREATE TABLE {table} ({columns})")
            db.executemany(f"INSERT INTO {table} VALUES ({', '.join('?' * len(columns.split(',')))})", self.rows[table])
        db.commit()
        db.executescript(";".join(statements))
        db.close()
        return Path(path)


def steady(seconds=3, start=S):
    """One kernel that runs without pause."""
    trace = Trace()
    for step in range(10 * seconds):
        trace.kernel("work", start + step * 100 * MS, 100 * MS)
    return trace


def power_log(readings, path="power.csv", gpu=0, epoch=EPOCH):
    """From (ns on the trace's clock, signal, value)."""
    lines = [f"{epoch + round(ns)},{UUID[:-2]}{gpu:03},{signal},{value:.3f}\n" for ns, signal, value in readings]
    Path(path).write_text("unix_ns,gpu_uuid,signal,value\n" + "".join(lines))
    return Path(path)


def constant(watts, last=5 * S, counter_watts=None, idle_watts=100):
    """The readings of a GPU that draws this from 1 s to 4 s, as `steady` has it. The sensor is 16 ms late."""
    for ns in range(6 * MS, last, 20 * MS):
        yield ns, "sampled_power_w", watts if S < ns - 16 * MS < 4 * S else idle_watts
        if ns % (100 * MS) == 46 * MS:
            working_s = np.clip((ns - 46 * MS) / S - 1, 0, 3)
            yield ns, "energy_j", 1000 + idle_watts * ns / S + ((counter_watts or watts) - idle_watts) * working_s
            yield ns, "power_limit_w", 700


def sense(pieces, idle_w, random, lag_ns=4 * MS, decay_ns=12 * MS, noise=0.01):
    """(ns, watts) as the driver's buffer would report them, for pieces of (start, end, watts), in steps of 0.1 ms."""
    from scipy.signal import lfilter

    tick = MS // 10
    drawn = np.full(max(end for _, end, _ in pieces) // tick + 10_000, float(idle_w))
    for start, end, watts in pieces:
        drawn[start // tick : end // tick] = watts
    kept = np.exp(-tick / decay_ns)
    felt = idle_w + lfilter([1 - kept], [1, -kept], drawn - idle_w)
    times = np.arange(50 * MS, len(drawn) * tick - 50 * MS, 20 * MS)
    times += random.integers(-4 * MS, 4 * MS, len(times))
    read_at = (times - lag_ns + random.integers(-2 * MS, 2 * MS, len(times))) // tick
    return times, felt[read_at] * random.normal(1, noise, len(times))


def sense_by_averaging(pieces, idle_w, random):
    """The same from a sensor that kpipe has no model of: it averages the last 25 ms, and reports whole watts."""
    tick = MS // 10
    drawn = np.full(max(end for _, end, _ in pieces) // tick + 10_000, float(idle_w))
    for start, end, watts in pieces:
        drawn[start // tick : end // tick] = watts
    times = np.arange(50 * MS, len(drawn) * tick - 50 * MS, 20 * MS)
    times += random.integers(-4 * MS, 4 * MS, len(times))
    means = np.array([drawn[last - 250 : last].mean() for last in times // tick])
    return times, (means + random.normal(0, 3, len(times))).round()


def ncu_csv(launches, path="counters.csv"):
    """ncu's raw page, from (name, ns, fp32 FLOPs, DRAM bytes)."""
    ffma = "smsp__sass_thread_inst_executed_op_ffma_pred_on.sum"
    lines = [
        f'"ID","Process ID","Kernel Name","Block Size","Grid Size","gpu__time_duration.sum","{ffma}","dram__bytes.sum"',
        '"","","","","","ns","inst","byte"',
    ]
    for number, (name, ns, flops, moved) in enumerate(launches):
        lines.append(f'"{number}","9","{name}","(256, 1, 1)","(1000, 1, 1)","{ns}","{flops // 2}","{moved}"')
    Path(path).write_text("\n".join(lines) + "\n")
    return Path(path)


# ncu's details page, after the workload's own output.
DETAILS = """==PROF== Connected to process 7
name,value
"warm-up",3
"ID","Process ID","Kernel Name","Section Name","Metric Name","Metric Unit","Metric Value","Rule Name"
"0","7","scale(float *, int)","Speed Of Light","Duration","usecond","12.50"
"0","7","scale(float *, int)","Command line","dram__bytes.sum","Mbyte","4.20"
"0","7","scale(float *, int)","Speed Of Light","","","","SOLBottleneck"
"1","7","scale(float *, int)","Speed Of Light","Duration","msecond","1.25"
"1","7","scale(float *, int)","Command line","dram__bytes.sum","byte","1,234,567"
"1","7","scale(float *, int)","Command line","lts__t_bytes.sum","","n/a"
"""
