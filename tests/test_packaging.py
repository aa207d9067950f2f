"""The wheel works outside the checkout."""

import os
import re
import subprocess
import sys
import zipfile

import httpx
from hatchling.builders.wheel import WheelBuilder

from nearkin.core.settings import Settings
from tests.support import PROJECT_ROOT, run_server_process, wait_until


def test_demo_runs_from_wheel(tmp_path, monkeypatch):
    [wheel] = WheelBuilder(str(PROJECT_ROOT)).build(directory=str(tmp_path), versions=["standard"])
    zipfile.ZipFile(wheel).extractall(tmp_path / "installed")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path / "installed"), prepend=os.pathsep)
    monkeypatch.chdir(tmp_path)
    script = "from nearkin.core.resources import get_resource_directory; print(get_resource_directory('templates'))"
    assert subprocess.check_output([sys.executable, "-c", script], text=True).startswith(str(tmp_path))

    settings = Settings(data_dir=tmp_path / "data", database_url=None)
    with (
        run_server_process(settings, "demo", stdout=subprocess.PIPE) as (process, root_url),
        httpx.Client(base_url=root_url, follow_redirects=True) as browser,
    ):
        workspace = browser.get(process.stdout.readline().strip()).raise_for_status()
        for asset in re.findall(r'"(/static/[^"]+)"', workspace.text + browser.get("/docs").text):
            browser.get(asset).raise_for_status()

        cohort = f"/api/v1{workspace.url.path.removesuffix('/work')}"
        wait_until(lambda: browser.get(cohort).json()["status"] == "ready")
        patients = browser.get(f"{cohort}/risks").json()["patients"]
        assert len(patients) == 569
        assert sum(patient["risks"][0]["basis"] == "known" for patient in patients) == 569 // 4


def test_deployment_guide_documents_every_setting():
    guide = (PROJECT_ROOT / "docs" / "deployment.md").read_text()
    assert [name for name in Settings.model_fields if f"NEARKIN_{name.upper()}" not in guide] == []
