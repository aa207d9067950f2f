"""Stated limits, passed on two real server processes with capped memory: how soon each is refused, and at what cost.

python -m benchmarks.limits [--gib 4] [--seconds 60] [--database-url URL]

Linux only, and it needs 6 GiB of free disk. It fails if a request is not refused in time with a message,
or if the server stops answering.
"""

import gzip
import http.client
import io
import resource
import subprocess
import zipfile
from collections.abc import Callable, Iterator
from pathlib import Path

import httpx
import nibabel
import psutil

from benchmarks.harness.options import create_parser
from benchmarks.harness.servers import run_temporary_server
from benchmarks.harness.timing import time_calls
from tests.support import ApiClient, ServerHandle, assert_success

MIB = 2**20
LimitCase = tuple[str, Callable[[], httpx.Response]]


def build_large_gzip(head: bytes, filler: bytes, mebibytes: int) -> bytes:
    """Return a gzip stream of `mebibytes`, made cheaply by repeating one compressed member."""
    return gzip.compress(head) + gzip.compress(filler * (MIB // len(filler))) * mebibytes


def build_zip(names: list[str], claimed_size: int | None = None) -> bytes:
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        for name in names:
            archive.writestr(name, "patient_id,date,kind,code\n")
            archive.filelist[-1].file_size = claimed_size or archive.filelist[-1].file_size
    return buffer.getvalue()


def build_nifti_header(side_length: int) -> bytes:
    header = nibabel.Nifti1Header()
    header.set_data_shape((side_length, side_length, side_length))
    header["vox_offset"] = 352
    return header.binaryblock + bytes(4)


def send_headers_only(api: ApiClient, path: str, content_length: int, content_type: str) -> httpx.Response:
    """Return the response to a request's headers, before any of its body is sent."""
    connection = http.client.HTTPConnection(api.base_url.host, api.base_url.port)
    headers = {
        "Authorization": api.headers["authorization"],
        "Content-Type": content_type,
        "Content-Length": str(content_length),
    }
    connection.request("POST", f"/api/v1{path}", headers=headers)
    response = connection.getresponse()
    return httpx.Response(response.status, content=response.read())


def build_table(column_count: int, row_count: int, level_count: int = 2) -> bytes:
    header = ",".join(["patient_id", "outcome", *(f"c{number}" for number in range(column_count - 2))])
    return "\n".join(
        [header, *(f"P{row},o{row % level_count}" + f",{row % 7}" * (column_count - 2) for row in range(row_count))]
    ).encode()


def iter_limit_cases(server: ServerHandle) -> Iterator[LimitCase]:
    admin = server.create_client("admin", "admin")
    cohort_path = f"/cohorts/{admin.build_cohort()}"
    doctor = server.create_client("doctor", "clinician", cohort_path.rpartition("/")[2])

    def build_table_request(content: bytes) -> Callable[[], httpx.Response]:
        form = {"name": "Too large", "id_column": "patient_id", "outcome": "outcome"}
        # As a file, since httpx takes quadratic time over one huge piece.
        return lambda: admin.post("/cohorts", data=form, files={"file": ("table.csv", io.BytesIO(content))})

    def build_json_request(body: bytes | Iterator[bytes], route: str = "score") -> Callable[[], httpx.Response]:
        return lambda: admin.post(f"{cohort_path}/{route}", content=body, headers={"Content-Type": "application/json"})

    def build_scan_request(name: str, content: bytes) -> Callable[[], httpx.Response]:
        return lambda: admin.put(f"{cohort_path}/patients/P001/scans/T1", files={"file": (name, content)})

    def build_event_request(name: str, content: bytes) -> Callable[[], httpx.Response]:
        return lambda: admin.post("/event-uploads", files={"file": (name, content)})

    def repeat_until_rate_limited(request: Callable[[], httpx.Response]) -> Callable[[], httpx.Response]:
        return lambda: next(response for response in (request() for _ in range(2000)) if response.status_code == 429)

    yield (
        "An upload of 5 GiB",
        lambda: send_headers_only(admin, "/cohorts", 5120 * MIB, "multipart/form-data; boundary=x"),
    )
    yield "JSON of 129 MiB, size not given", build_json_request(iter([b" " * MIB] * 129))
    yield "A clinician's request of 1 MiB", lambda: doctor.post(f"{cohort_path}/questions/next", content=bytes(MIB))
    yield (
        "JSON of 40 million objects",
        build_json_request(iter([b'{"patients": [', *[b"{}," * 100_000] * 400, b"{}]}"])),
    )
    yield "JSON of 9 million wrong items", build_json_request(b'{"patients": [' + b"1," * 9_000_000 + b"1]}")
    yield "The same, for events", build_json_request(b'{"patients": [' + b"1," * 9_000_000 + b"1]}", "score/events")
    yield "The same, for rows", build_json_request(b'{"patients": [' + b"1," * 9_000_000 + b"1]}", "rows")
    yield "JSON nested a million deep", build_json_request(b"[" * 1_000_000)
    yield "50,001 patients to score", build_json_request(b'{"patients": [' + b'{"age": 1},' * 50_000 + b"{}]}")
    yield "A table of 513 MiB", build_table_request(b"patient_id,outcome\n" + b"x" * (513 * MIB))
    yield (
        "A table that unpacks to 8 GiB",
        build_table_request(build_large_gzip(b"patient_id,outcome\n", b"P1,ill\n", 8192)),
    )
    yield "2,000,001 rows", build_table_request(build_table(3, 2_000_001))
    yield "20,001 columns", build_table_request(build_table(20_001, 20))
    yield "101 million cells", build_table_request(build_table(1000, 101_000))
    yield "101 levels of an outcome", build_table_request(build_table(3, 1010, level_count=101))
    yield (
        "A scan of 2,000³ voxels",
        build_scan_request("scan.nii.gz", build_large_gzip(build_nifti_header(2000), b"\0", 1024)),
    )
    yield "A zipped scan of 3 GiB", build_scan_request("scan.zip", build_zip(["scan.nii"], 3072 * MIB))
    yield (
        "A zip of 200,001 scans",
        build_scan_request("scans.zip", build_zip([f"{number}.nii" for number in range(200_001)])),
    )
    yield (
        "A zip of 60 GiB of scans",
        build_scan_request("scans.zip", build_zip([f"{n}.nii" for n in range(60)], 1024 * MIB)),
    )
    yield (
        "1,001 tables of events",
        build_event_request("events.zip", build_zip([f"{number}.csv" for number in range(1001)])),
    )
    yield (
        "Events that unpack to 17 GiB",
        build_event_request("events.csv.gz", build_large_gzip(b"id,date\n", b"P1,2020\n", 17 * 1024)),
    )
    anonymous_client = ApiClient(server.root_url, "wrong")
    yield "601 requests from a stranger", repeat_until_rate_limited(lambda: anonymous_client.get("/cohorts"))


def read_peak_mib(process: psutil.Process) -> int:
    """Return the peak resident memory of `process` since the last call, in MiB."""
    status = dict(line.split(":") for line in Path(f"/proc/{process.pid}/status").read_text().splitlines())
    Path(f"/proc/{process.pid}/clear_refs").write_text("5")
    return int(status["VmHWM"].split()[0]) // 1024


def main() -> None:
    parser = create_parser(__doc__)
    parser.add_argument("--gib", type=int, default=4)
    parser.add_argument("--seconds", type=int, default=60)
    parser.add_argument("--database-url", help="of an empty PostgreSQL database; by default, SQLite")
    options, failures = parser.parse_args(), []
    with run_temporary_server("--workers", "2", database_url=options.database_url, stderr=subprocess.DEVNULL) as server:
        processes = server.process.children(recursive=True)
        for child in processes:
            resource.prlimit(child.pid, resource.RLIMIT_DATA, (options.gib * 2**30,) * 2)
        for name, send_request in iter_limit_cases(server):
            max(map(read_peak_mib, processes))
            timing, response = time_calls(send_request)
            detail, peak = response.json().get("detail", ""), max(map(read_peak_mib, processes))
            print(f"{name:<33}{response.status_code}{timing.median:7.2f} s{peak:6,} MiB  {detail[:90]}", flush=True)
            if not (response.is_client_error and detail) or timing.median > options.seconds:
                failures.append(name)
            assert_success(server.admin.get("/cohorts"))
    if failures:
        raise SystemExit(f"Not refused in time: {'; '.join(failures)}")


if __name__ == "__main__":
    main()
