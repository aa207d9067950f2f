"""Scans: display, access control, region features, batch uploads and erasure."""

import gzip
import io
import json
from concurrent.futures import CancelledError
from datetime import timedelta

import numpy as np
import pytest
from PIL import Image

from nearkin.db import cohort_log
from nearkin.services.cohorts import cohorts
from nearkin.services.imaging import erasure, job, storage, uploads
from nearkin.worker import runner
from tests.imaging.samples import (
    build_hemisphere_atlas,
    build_outcome_table,
    build_zip,
    encode_nifti,
    generate_gray_matter_scan,
)
from tests.support import assert_error_response, assert_success, generate_cohort_table, run_test_server, wait_until

sqlite_only = pytest.mark.parametrize("database_url", [None])


@pytest.fixture(autouse=True)
def disable_rebuild_delay(monkeypatch):
    monkeypatch.setattr(storage, "REBUILD_DELAY_SECONDS", 0)


def build_left_marked_scan():
    voxels = np.full((20, 20, 20), 10, np.int16)
    voxels[0, 0, 0], voxels[2:5, 8:12, 8:12] = 0, 100
    return encode_nifti(voxels, np.eye(4))


def decode_png(response):
    assert response.headers["content-type"] == "image/png", response.text
    return np.asarray(Image.open(io.BytesIO(response.content)))


def put_scan(api, cohort, patient, content, modality="T1"):
    return api.put(f"/cohorts/{cohort}/patients/{patient}/scans/{modality}", files={"file": ("scan.nii", content)})


def upload_scans(api, cohort, files, **form):
    return api.post(f"/cohorts/{cohort}/scans/uploads", files=[("file", file) for file in files.items()], data=form)


def wait_for_scan_jobs(api, cohort):
    wait_until(lambda: assert_success(api.get(f"/cohorts/{cohort}/scans/progress"))["progress"] is None)
    api.wait_for_build(cohort)
    return assert_success(api.get(f"/cohorts/{cohort}/scans"))


def get_scan_usages(summary):
    return {scan["patient_id"]: scan["use"] for scan in summary["scans"]}


def list_stored_files(server):
    return [path for path in (server.context.settings.data_dir / "cohorts").rglob("*") if path.is_file()]


def get_illness_risks(api, cohort):
    return api.get_risks(cohort).query("level == 'ill'").set_index("patient_id")


def test_slices_are_served_by_alias_to_members_only(server, admin, cohort):
    card = admin.get_next_question(cohort)["patient"]
    version = assert_success(admin.get(f"/cohorts/{cohort}"))["model_version"]
    first_scan = assert_success(put_scan(admin, cohort, card["id"], generate_gray_matter_scan(0)))
    assert (
        assert_success(admin.get(f"/cohorts/{cohort}"))["model_version"] == version
    )  # the table has feature columns, so no build is queued
    scan = assert_success(put_scan(admin, cohort, card["id"], build_left_marked_scan(), "t1w"))
    assert_error_response(put_scan(admin, cohort, card["id"], build_left_marked_scan()[:-9]), 422, "truncated")
    assert_error_response(put_scan(admin, cohort, "nobody", build_left_marked_scan()), 404, "nobody")
    assert len(list_stored_files(server)) == 3
    assert b"Doe" not in gzip.decompress(
        next(path for path in list_stored_files(server) if path.suffix == ".gz").read_bytes()
    )
    assert wait_for_scan_jobs(admin, cohort)["modalities"] == {"T1": 1}

    patient_slice_path = f"/cohorts/{cohort}/patients/{card['id']}/scans/T1/slice.png"
    response = admin.get(patient_slice_path, params={"plane": "axial", "position": 0.5})
    assert response.headers["scan-sides"] == "R,L,A,P"
    assert np.argwhere(decode_png(response) > 200)[:, 1].min() > 120  # the patient's left is on the right
    assert_error_response(admin.get(patient_slice_path, params={"position": 2}), 422, "position")

    card_slices_path = f"/cohorts/{cohort}/cards/slices.png"
    query = {"scan": [f"{card['alias']}:T1"] * 2, "revision": f"{scan['revision']},{scan['revision']}"}
    with server.create_client("doctor", "clinician", cohort) as doctor:
        strip = doctor.get(card_slices_path, params=query)
        np.testing.assert_allclose(
            np.minimum(decode_png(strip)[232:] * (255 / 191), 255), decode_png(response), atol=0.5
        )
        np.testing.assert_array_equal(decode_png(strip)[232:], decode_png(strip)[:232])
        assert strip.headers["cache-control"].startswith("private")
        assert (
            doctor.get(card_slices_path, params=query | {"revision": first_scan["revision"]}).headers["cache-control"]
            == "no-store"
        )
        assert_error_response(doctor.get(card_slices_path, params={"scan": f"{card['id']}:T1"}), 404, "no card")
        assert_error_response(doctor.get(card_slices_path, params={"scan": f"{card['alias']}:T2"}), 404, "no T2")
        assert_error_response(doctor.get(patient_slice_path), 403)
        assert_error_response(put_scan(doctor, cohort, card["id"], build_left_marked_scan()), 403)
    with server.create_client("stranger", "clinician") as non_member:
        assert_error_response(non_member.get(card_slices_path, params=query), 404, "not a member")

    [record] = wait_for_scan_jobs(admin, cohort)["scans"]
    assert_error_response(admin.delete(f"/cohorts/{admin.build_cohort()}/scans/{record['id']}"), 404)
    assert_success(admin.delete(f"/cohorts/{cohort}/scans/{record['id']}"))
    assert_error_response(admin.get(patient_slice_path), 404)
    assert not list_stored_files(server)


def test_scans_give_risks_unless_flagged_and_unaligned(server, admin):
    cohort = admin.build_cohort(build_outcome_table(11, known_count=8))
    members = {f"gm/P{number}_gm.nii": generate_gray_matter_scan(number, 25 * (number == 9)) for number in range(10)}
    members |= {"P77_gm.nii": b"", "P10_gm.nii": generate_gray_matter_scan(10)[:999]}
    assert_success(upload_scans(admin, cohort, {"scans.zip": build_zip(members)}))
    summary = wait_for_scan_jobs(admin, cohort)
    [report] = summary["uploads"]
    assert report["stored"] == 10
    reasons = {file["name"]: file["reason"] for file in report["left_out"]}
    assert "no id" in reasons["scans.zip/P77_gm.nii"]
    assert "truncated" in reasons["scans.zip/P10_gm.nii"]
    assert not [path for path in list_stored_files(server) if "uploads" in path.parts]
    assert get_scan_usages(summary) == {f"P{number}": "measured" for number in range(9)} | {"P9": "flagged"}
    risks = get_illness_risks(admin, cohort)
    assert risks.loc["P8", "risk"] < 0.4
    assert list(risks.loc[["P8", "P9", "P10"], "basis"]) == ["predicted", "base rate", "base rate"]
    assert not {"P9", "P10"} & {
        patient for patient, weight in admin.get_neighbor_weights(cohort, "P8").items() if weight > 0.1
    }

    flagged_path = f"/cohorts/{cohort}/scans/{summary['scans'][-1]['id']}"
    assert decode_png(admin.get(f"{flagged_path}/overlay.png")).ndim == 3
    assert_success(admin.patch(flagged_path, json={"decision": "align"}))
    aligned_scan = wait_for_scan_jobs(admin, cohort)["scans"][-1]
    assert aligned_scan["use"] == "measured"
    assert aligned_scan["revision"] != summary["scans"][-1]["revision"]
    assert get_illness_risks(admin, cohort).loc["P9", "risk"] > 0.6

    def score_scan(content, name="new.nii"):
        return client.post(f"/cohorts/{cohort}/score/scans", files={"file": (name, content)})

    with server.create_client("client", "client", cohort) as client:
        well_result, ill_result = (
            assert_success(score_scan(generate_gray_matter_scan(number)))["results"][0] for number in (20, 21)
        )
        probabilities = [
            next(risk["risk"] for risk in result["risks"] if risk["level"] == "ill")
            for result in (well_result, ill_result)
        ]
        assert probabilities[0] < 0.4 < 0.6 < probabilities[1]
        assert_error_response(score_scan(generate_gray_matter_scan(20, 25)), 422, "not aligned")
        assert_error_response(score_scan(generate_gray_matter_scan(20), "new_FLAIR.nii"), 422, "FLAIR", "uses GM")


@sqlite_only
def test_region_means_of_uploaded_atlas_join_table_when_enabled(admin):
    table = generate_cohort_table(8, known_count=6)
    cohort = admin.build_cohort(table)
    assert_success(
        upload_scans(
            admin,
            cohort,
            {f"P{number:03}.nii": generate_gray_matter_scan(number, 25 * (number == 3)) for number in range(4)},
            modality="grey",
        )
    )
    assert set(get_scan_usages(wait_for_scan_jobs(admin, cohort)).values()) == {"shown only"}
    new_patient = {"files": {"file": ("new.nii", generate_gray_matter_scan(9))}}
    assert_error_response(admin.post(f"/cohorts/{cohort}/score/scans", **new_patient), 409, "no scans")

    image, labels = build_hemisphere_atlas()
    atlas_path = f"/cohorts/{cohort}/scans/atlas"
    assert_error_response(admin.put(atlas_path, files={"file": ("a.nii", image), "labels": b"5,Left"}), 422, "[9]")
    atlas = assert_success(admin.put(atlas_path, files={"file": ("a.nii", image), "labels": labels}))
    assert_success(
        admin.patch(f"/cohorts/{cohort}/settings", json={"scans": {"features": ["gm"], "atlas": atlas["id"]}})
    )
    flagged_scan = wait_for_scan_jobs(admin, cohort)["scans"][-1]

    def get_missing_fractions():
        columns = assert_success(admin.get(f"/cohorts/{cohort}/schema"))["columns"]
        return {column["name"]: column["missing_share"] for column in columns if column["name"].startswith("GM")}

    assert get_missing_fractions() == {"GM: Left half": 5 / 8, "GM: Right half": 5 / 8}
    for decision, usage, missing_fraction in (("accept", "accepted", 4 / 8), ("leave_out", "left out", 5 / 8)):
        assert_success(admin.patch(f"/cohorts/{cohort}/scans/{flagged_scan['id']}", json={"decision": decision}))
        assert get_scan_usages(wait_for_scan_jobs(admin, cohort))["P003"] == usage
        assert get_missing_fractions()["GM: Left half"] == missing_fraction

    values = json.loads(table.drop(columns=["patient_id", "outcome"]).iloc[0].to_json())
    assert_error_response(admin.post(f"/cohorts/{cohort}/score/scans", **new_patient), 422, "age")
    result = assert_success(
        admin.post(f"/cohorts/{cohort}/score/scans", data={"patient": json.dumps(values)}, **new_patient)
    )
    assert result["results"][0]["risks"][0]["basis"] == "predicted"
    assert assert_success(admin.post(f"/cohorts/{cohort}/score", json={"patients": [values]}))["results"]


@sqlite_only
def test_multipart_upload_resumes_and_replaces_only_on_request(settings, monkeypatch):
    with run_test_server(settings, run_jobs=False) as server, server.create_client("admin", "admin") as admin:
        cohort = assert_success(admin.upload_table(generate_cohort_table()))["id"]
        runner.run_next_job(server.context)
        upload = assert_success(upload_scans(admin, cohort, {"P000_T1.nii": build_left_marked_scan()}, more=True))["id"]
        assert not runner.run_next_job(server.context)
        assert_error_response(upload_scans(admin, cohort, {"P000_T1.nii": b""}, continues=upload), 422, "Two files")
        assert_success(upload_scans(admin, cohort, {"P001_T1.nii": build_left_marked_scan()}, continues=upload))

        def cancel_at_midpoint(stage, fraction):
            if fraction >= 0.5:
                raise CancelledError

        with pytest.raises(CancelledError):
            job.run_upload_job(server.context, cohort, cancel_at_midpoint)
        [first_scan] = assert_success(admin.get(f"/cohorts/{cohort}/scans"))["scans"]
        assert_success(upload_scans(admin, cohort, {"P000_T1.nii": build_left_marked_scan()}))
        assert_success(upload_scans(admin, cohort, {"P001_T1.nii": build_left_marked_scan()}, replace=True))
        assert_success(
            upload_scans(admin, cohort, {"cut.zip": build_zip({"P002.nii": build_left_marked_scan()})[:-20]})
        )
        runner.run_next_job(server.context)
        summary = wait_for_scan_jobs(admin, cohort)
        assert summary["scans"][0] == first_scan
        assert [(report["stored"], report["left_out_count"]) for report in summary["uploads"]] == [
            (2, 0),
            (0, 1),
            (1, 0),
            (0, 0),
        ]
        assert "truncated" in summary["uploads"][-1]["error"]
        assert len(list_stored_files(server)) == 6

        abandoned_id = assert_success(upload_scans(admin, cohort, {"P003.nii": build_left_marked_scan()}, more=True))[
            "id"
        ]
        uploads.delete_expired_uploads(server.context)
        assert len(list_stored_files(server)) == 7
        monkeypatch.setattr(uploads, "UNFINISHED_UPLOAD_TIMEOUT", timedelta(0))
        uploads.delete_expired_uploads(server.context)
        assert len(list_stored_files(server)) == 6
        assert_error_response(admin.get(f"/cohorts/{cohort}/scans/uploads/{abandoned_id}"), 404)


def test_erase_patient_deletes_scans_and_file_names(server, admin, cohort):
    assert_success(
        upload_scans(admin, cohort, {f"{name}.nii": build_left_marked_scan() for name in ("P000_a", "P000_b", "P001")})
    )
    assert_success(upload_scans(admin, cohort, {"P000_c.nii": build_left_marked_scan()}, more=True))
    assert "P000_b" in json.dumps(wait_for_scan_jobs(admin, cohort))
    with server.context.sessions.begin() as session:
        erasure.erase_patient(server.context, session, cohort_log.lock_cohort(session, cohort), 0)
    assert "P000" not in json.dumps(wait_for_scan_jobs(admin, cohort))
    retained_directory = cohorts.get_cohort_directory(server.context, cohort) / "scans" / "1"
    assert [path.is_relative_to(retained_directory) for path in list_stored_files(server)] == [True] * 3
